# Written by `python -m benchmarks.prediction --write`. `Costs` in step_time.py says what each one means.
# Fitted to measurements published by NVIDIA's aiconfigurator, GPUStack and Argonne's LLM-Inference-Bench.
costs:
  weight_read: 1.0
  unpacked_experts: 2.2
  cache_read: 1.19
  matrix_arithmetic: 1.51
  attention_arithmetic: 2.91
  all_reduce: 1.96
  matrix: 9.66e-06
  all_reduce_hop: 3.64e-06
  expert_matrix: 6.0e-08
  routed_token: 7.49e-09
  sequence: 6.13e-06
  first_token: 0.00012
  expert_diversity: 0.55
ranges:
  time_per_output_token: [0.73, 1.3]
  time_to_first_token: [0.4, 3.56]
  throughput: [0.77, 1.42]
