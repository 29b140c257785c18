# The fp16 weights take 257 MiB, and the runtime and the server about 135 more, so only quantized configs fit.
name: tight-memory
model: HuggingFaceTB/SmolLM2-135M-Instruct
workload: {input_tokens: 32, output_tokens: 32}
limits: {memory: 315MiB}
budget: {trials: 6}
