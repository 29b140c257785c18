# Needs an Arc A770, and PyTorch's xpu build with transformers, accelerate and bitsandbytes.
name: llama-7b-arc
model: meta-llama/Llama-2-7b-hf # gated: set HF_TOKEN
device: arc-a770
backend: {name: pytorch, python: /opt/xpu/bin/python}
workload: {input_tokens: 1024, output_tokens: 128}
baseline: {dtype: nf4, batch_size: 4}
space:
  dtype: [fp16, int8, nf4]
  batch_size: {low: 1, high: 16, log: true}
  prefill_chunk: [0, 512]
  static_cache: [false, true]
  env:
    SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS: [null, "1"] # faster on some hosts, and fatal on others
    SYCL_CACHE_PERSISTENT: "1"
budget: {trials: 16}
