# By family of device. On a card the low end is nothing, which is what PyTorch's own count of its peak shows.
cpu:
  low: 250MiB
  likely: 375MiB
  high: 700MiB
  source: >-
    The process held 374 MiB beside SmolLM2-135M's weights, with the CPU build of torch 2.13 and transformers 5.27 on
    x86-64 Linux. The ends are margins for other builds and loaders.
quantizer:  # on a CPU, beside the above
  likely: 90MiB
  high: 200MiB
  source: >-
    SmolLM2-135M peaked 80 MiB above the rest of its estimate with bitsandbytes 0.50 in int8, and about as much with
    ipex-llm 2.2 in sym_int4. The high end is a margin.
nvidia:
  likely: 512MiB
  high: 1.5GiB
  source: >-
    PyTorch's messages in https://github.com/TianheWu/CoSeR/issues/10 and https://github.com/hahnyuan/PB-LLM/issues/3
    leave 0.5 GiB to the CUDA context; in the first, the allocator keeps 0.9 GiB more.
arc:
  likely: 0.8GiB
  high: 1.5GiB
  source: >-
    PyTorch sees 15.91 GiB of an A770 in some reports and 15.11 GiB in others. The high end is a margin that keeps
    Qwen-7B in fp16, which failed in https://github.com/intel/ipex-llm/issues/11219, from fitting.
