"""The operations of the decoder on a GPU, shaped so that IREE gives them matrix instructions.

Prefill's rows are padded to a multiple of 128, and decode's batch to a multiple of 16. The MLP and the vocabulary are
padded to a multiple of 128 on each device, and a head to a power of two. At batch 1, `fp16`, `bf16`, `fp32` and `int8`
use a matrix-vector product if the hidden size is a multiple of 512, because one row is bound by reading the weights.

Sums and the residual stream are fp32. `int8`, `mx6` and `nf4` are multiplied as fp16. `fp8` has a scale for each row of
the weights and each token of the activations; it is E4M3 FNUZ on gfx942, and E4M3 elsewhere. A cache in 8 bits has a
scale for each token and head.

Every sequence of a call is attended to as far as the longest one, and prefill also computes the scores that the causal
mask hides. `prefill_chunk` reduces that waste for long prompts.
"""
