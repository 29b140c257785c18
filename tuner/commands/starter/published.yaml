# Well-known repositories for these models. The Hub is asked for more.
meta-llama/Llama-3.1-8B-Instruct:
  checkpoint: [nvidia/Llama-3.1-8B-Instruct-FP8, RedHatAI/Meta-Llama-3.1-8B-Instruct-FP8]
  eagle3: [RedHatAI/Llama-3.1-8B-Instruct-speculator.eagle3]
  draft: [meta-llama/Llama-3.2-1B-Instruct]
meta-llama/Llama-3.1-70B-Instruct:
  checkpoint: [RedHatAI/Meta-Llama-3.1-70B-Instruct-FP8]
  draft: [meta-llama/Llama-3.2-1B-Instruct]
meta-llama/Llama-3.3-70B-Instruct:
  checkpoint: [nvidia/Llama-3.3-70B-Instruct-FP8]
  eagle3: [nvidia/Llama-3.3-70B-Instruct-Eagle3]
  draft: [meta-llama/Llama-3.2-1B-Instruct]
meta-llama/Llama-4-Scout-17B-16E-Instruct:
  checkpoint: [nvidia/Llama-4-Scout-17B-16E-Instruct-FP8]
Qwen/Qwen3-8B:
  checkpoint: [Qwen/Qwen3-8B-FP8, Qwen/Qwen3-8B-AWQ]
  eagle3: [RedHatAI/Qwen3-8B-speculator.eagle3]
  draft: [Qwen/Qwen3-0.6B]
Qwen/Qwen3-14B:
  checkpoint: [Qwen/Qwen3-14B-FP8, Qwen/Qwen3-14B-AWQ]
  eagle3: [RedHatAI/Qwen3-14B-speculator.eagle3]
  draft: [Qwen/Qwen3-0.6B]
Qwen/Qwen3-32B:
  checkpoint: [Qwen/Qwen3-32B-FP8, Qwen/Qwen3-32B-AWQ]
  eagle3: [RedHatAI/Qwen3-32B-speculator.eagle3]
  draft: [Qwen/Qwen3-0.6B]
Qwen/Qwen3-30B-A3B:
  checkpoint: [Qwen/Qwen3-30B-A3B-FP8]
Qwen/Qwen3-235B-A22B:
  checkpoint: [Qwen/Qwen3-235B-A22B-FP8]
openai/gpt-oss-20b:
  eagle3: [RedHatAI/gpt-oss-20b-speculator.eagle3]
openai/gpt-oss-120b:
  eagle3: [nvidia/gpt-oss-120b-Eagle3]
HuggingFaceTB/SmolLM2-1.7B-Instruct:
  draft: [HuggingFaceTB/SmolLM2-135M-Instruct]
