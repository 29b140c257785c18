# On one SoC.
idle:
  low: 245MiB
  likely: 245MiB
  high: 245MiB
  source: 251,164 KB in use with nothing loaded, in https://github.com/quic/cloud-ai-sdk/issues/5
program:
  likely: 1.7GiB
  high: 3.4GiB
  source: >-
    What is left unexplained of the 8,457,851 KB that Amber took in mx6, in the same report. It is one point, and how it
    scales is unknown, so the range is from none of it to twice as much.
