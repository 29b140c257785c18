# Written by `python -m benchmarks.prediction --write`. `Costs` in step_time.py says what each one means.
# Fitted to measurements published by NVIDIA's aiconfigurator, GPUStack and Argonne's LLM-Inference-Bench.
costs:
  weight_read: 1.02
  unpacked_experts: 1.79
  cache_read: 1.2
  matrix_arithmetic: 1.47
  attention_arithmetic: 2.96
  all_reduce: 1.95
  matrix: 9.97e-06
  all_reduce_hop: 3.14e-06
  expert_matrix: 3.36e-08
  routed_token: 7.21e-09
  sequence: 5.29e-06
  first_token: 0.000107
  expert_diversity: 0.772
ranges:
  time_per_output_token: [0.73, 1.38]
  time_to_first_token: [0.61, 1.55]
  throughput: [0.75, 1.43]
