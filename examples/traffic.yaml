# Two requests a second, first token within 2 s for 95% of them: which config, how many replicas, and at what cost?
name: traffic
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: {name: cpu, price: 0.10/h}
workload:
  trace: requests.jsonl   # written by make_requests.py; put a log of your own requests here
  rate: 2/s
limits:
  time_to_first_token: 2s
  time_per_output_token: 100ms
  attainment: 95%
budget: {time: 5m}
