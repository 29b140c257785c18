# Written by `python -m benchmarks.prediction --write`. `Costs` in step_time.py says what each one means.
# Fitted to measurements published by NVIDIA's aiconfigurator, GPUStack and Argonne's LLM-Inference-Bench.
costs:
  weight_read: 1.03
  unpacked_experts: 1.75
  cache_read: 1.2
  matrix_arithmetic: 1.45
  attention_arithmetic: 3.0
  all_reduce: 1.95
  matrix: 1.0e-05
  all_reduce_hop: 3.05e-06
  expert_matrix: 2.98e-08
  routed_token: 7.16e-09
  sequence: 5.3e-06
  first_token: 9.74e-05
  expert_diversity: 0.73
ranges:
  time_per_output_token: [0.75, 1.38]
  time_to_first_token: [0.66, 1.57]
  throughput: [0.76, 1.42]
