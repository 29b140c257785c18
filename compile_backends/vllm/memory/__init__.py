"""Predicts how vLLM divides a device: weights, the profiling pass, what it withholds, and the KV pool.

- Weights: The checkpoint as stored, with its image and sound encoders; the rotary table for all of the model's
  positions (2.5 GiB for Llama 4 Scout); the padding of MXFP4 experts; latent attention's second copy of one projection
- Profiling pass: The largest of a full step through a layer, the sampler, and the largest image of a Qwen encoder.
  Workspaces and the encoder cache are added
- Outside PyTorch: 0.25 GiB; with NCCL, 2.1 GiB over NVLink and 0.5 GiB over PCIe
- Graphs: By the number of captured sizes and of layers. They come out of the pool, or in older releases on top of it
- Context: 0.5 GiB on one GPU, and up to 2 GiB with communicators, on top of vLLM's share

The first two terms follow vLLM's source, and the last three public logs. On a GPU the pool is the share of the device
less these terms. From 0.34, on NVIDIA and AMD, it also stays below what is free less a margin. Gaudi takes its share of
what the model leaves, and Neuron caps the pool at `kv_cap_fraction` of the share.

The refusals were read in the source of releases from 0.15 to 0.36, and have not been provoked on a GPU.
"""
