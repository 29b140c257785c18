# The study that rayjob.yaml runs. It asks the autoscaler for `count` GPUs.
name: nightly
model: Qwen/Qwen2.5-7B-Instruct
backend: {name: vllm, python: /usr/bin/python3}     # vLLM's own interpreter in the image
device: {name: h100, count: 2}
workload: {input_tokens: 1000, output_tokens: 200}
space:
  tp_degree: 1                  # a worker of rayjob.yaml has one GPU
  batch_size: [64, 128, 256]
  kv_dtype: [bf16, fp8]
  max_num_batched_tokens: [2048, 8192]
budget: {trials: 12}
