"""Intel Arc, NVIDIA and CPUs, through transformers with bitsandbytes, or ipex-llm.

What ipex-llm needs:

- Its NF4 bytes are typed as bf16, so `.half()` corrupts them, and so does loading a saved model in fp16. NF4 is
  therefore never cast or saved, but quantized at each load. It does not run on a CPU.
- Its FP8 KV cache turns itself on above batch 1. Here only `kv_dtype` decides.
- Its transformers 4 ignores the `rope_parameters` of a config that transformers 5 saved, so tuner translates them for
  the model and for its reference. Transformers 4.37 does not read a scaled rotary embedding in that form, and fails
  with an error.
- On a CPU, its quantized layers need fp32 activations.

These runs set the memory estimate's constants for a CPU, so they are no test of it. SmolLM2-135M-Instruct, 32 tokens in
and 8 out, perplexity on 512 tokens; one run each of examples/pytorch-*.yaml, on two cores of a virtual machine with
AVX-512 BF16 (ipex-llm on one). PyTorch 2.13, transformers 5.27, bitsandbytes 0.50.

    `dtype`           Batch  Tokens/s  Peak, MiB  `tuner estimate`, MiB  Perplexity
    `fp32`            1      8.1       907        890                    +0.0%
    `fp32`            8      33.0      933        906
    `bf16`            1      12.6      656        633                    +0.3%
    `bf16`            8      67.3      672        641
    `nf4`             1      18.4      659        636                    +26%
    `nf4`             8      55.5      642        644
    `int4`, ipex-llm  1      5.9       666        658                    +38%
    `int4`, ipex-llm  4      7.7       639        699
"""
