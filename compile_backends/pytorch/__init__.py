"""Intel Arc, NVIDIA and CPUs, through transformers with bitsandbytes, or ipex-llm."""
