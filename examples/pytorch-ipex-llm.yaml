# Needs ipex-llm in an environment of its own (docs/backends/pytorch.md). On an Arc, change the device.
name: smollm2-ipex-llm
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cpu
backend: {name: pytorch, python: ~/ipex-llm/bin/python}
workload: {input_tokens: 32, output_tokens: 8}
limits: {perplexity_increase: null} # it is still measured
quality: {tokens: 512}
baseline: {dtype: int4, batch_size: 4}
space:
  dtype: int4 # sym_int4
  batch_size: [1, 4]
confirmation: {rounds: 0}
