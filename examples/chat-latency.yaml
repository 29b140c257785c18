# Mostly short prompts and a few long ones, with limits on how long anyone waits.
name: chat-latency
model: HuggingFaceTB/SmolLM2-135M-Instruct
workload:
  requests:
    - {input_tokens: 24, output_tokens: 24, weight: 3}
    - {input_tokens: 160, output_tokens: 24}
  max_context: 256
limits:
  memory: 450MiB
  time_to_first_token: 1s
  time_per_output_token: 25ms
baseline: {dtype: int8, batch_size: 4}
space:
  dtype: int8
  batch_size: {low: 1, high: 16, log: true}
  prefill_chunk: [0, 32]
budget: {trials: 6, time: 10m}
