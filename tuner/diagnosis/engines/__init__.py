"""The serving engines and platforms whose logs are understood, whichever backend started them."""

from tuner.diagnosis.engines import kubernetes, llama_cpp, nccl, sglang, triton, vllm

# Where a log has the marks of several, the first gives the advice. SGLang imports parts of vLLM.
ENGINES = (kubernetes.ENGINE, sglang.ENGINE, vllm.ENGINE, llama_cpp.ENGINE, triton.SERVER)
SIGNATURES = (*nccl.SIGNATURES, *triton.COMPILER_SIGNATURES, *(each for e in ENGINES for each in e.signatures))
