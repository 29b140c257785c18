non_torch:
  low: 200MiB
  likely: 0.25GiB
  high: 600MiB
  source: &startups >-
    vLLM 0.19.0's start-up logs on H100s, in accuracy/ of https://github.com/llm-d-incubation/llm-d-planner
non_torch_with_nccl:
  low: 400MiB
  likely: 2.1GiB
  high: 2.4GiB
  source: *startups
non_torch_over_pcie:  # NCCL's buffers grow with the links between devices
  low: 250MiB
  likely: 0.5GiB
  high: 1.2GiB
  source: Two L40S logged 0.3 GiB in https://github.com/vllm-project/vllm/issues/15815. The rest is a margin.
cold_compile:  # charged to the profiling pass of a start that finds nothing in its compile cache
  high: 1GiB
  source: Qwen3-8B on an RTX 4090 with 0.32.0. See also https://github.com/vllm-project/vllm/issues/54122
pass_buffers:  # cuBLAS's workspace and the other small tensors of the profiling pass
  likely: 50MiB
  high: 150MiB
  source: *startups
context:  # taken before vLLM first looks at the device, and so outside its share
  low: 250MiB
  likely: 0.51GiB
  high: 0.55GiB
  source: *startups
communicator:  # several devices add two of these to the context, and three for a model with experts
  likely: 0.5GiB
  high: 0.52GiB
  source: *startups
communicator_over_pcie:
  likely: 0.2GiB
  high: 0.3GiB
  source: Two public start-up logs of several cards of 95 GiB, where the whole context took 1.0 and 1.2 GiB.
graphs:  # for the default 51 sizes; each layer adds `graphs_per_layer`
  low: 200MiB
  likely: 0.4GiB
  high: 0.6GiB
  source: *startups
graphs_per_layer:
  low: 8MiB
  likely: 15MiB
  high: 22MiB
  source: *startups
cpu_server:  # the API server and the engine's core, each of which imports PyTorch
  low: 400MiB
  likely: 1.5GiB
  high: 3GiB
  source: A guess, which the first trial's peak corrects.
cpu_worker:
  low: 200MiB
  likely: 0.8GiB
  high: 2GiB
  source: A guess, which the first trial's peak corrects.
plugin_runtime:  # compiled programs and the driver's own, on Gaudi, Neuron and Qualcomm
  likely: 1GiB
  high: 3GiB
  source: A guess; no plugin's start-up has been measured.
