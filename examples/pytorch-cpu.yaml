# Needs torch, accelerate and bitsandbytes, and no device: tuner run examples/pytorch-cpu.yaml
name: smollm2-pytorch
model: HuggingFaceTB/SmolLM2-135M-Instruct
device: cpu
backend: pytorch
workload: {input_tokens: 32, output_tokens: 8}
limits: {perplexity_increase: 30%} # NF4 costs a model this small far more than a large one
quality: {tokens: 512}
baseline: {dtype: fp32, batch_size: 8}
space:
  dtype: [fp32, bf16, nf4]
  batch_size: [1, 8]
confirmation: {rounds: 2}
