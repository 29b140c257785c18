runtime:
  likely: 64MiB
  high: 2GiB
  source: >-
    Llama-2-70B peaked 0.05 GiB above its tensors in https://github.com/huggingface/optimum-habana/pull/422, and 0.45 GiB
    above them before that change. The high end is a margin for recipes and graphs.
