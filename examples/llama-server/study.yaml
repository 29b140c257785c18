# Tunes llama.cpp's server for the example trace. README.md, beside this file, says how to install it.
name: llama-server
model: HuggingFaceTB/SmolLM2-135M-Instruct   # only for its tokenizer
device: cpu

backend:
  name: server
  compile: [llama-quantize, model-f16.gguf, "{artifact}/model.gguf", "{format}"]
  serve: [
    llama-server, --model, "{artifact}/model.gguf", --host, "{host}", --port, "{port}",
    --parallel, "{slots}", --ctx-size, 8192,
    --batch-size, "{batch}", --ubatch-size, "{micro_batch}",
    --cache-type-k, "{key_cache}", --cache-type-v, "{value_cache}", --flash-attn, "{flash_attention}",
    --cache-ram, "{prompt_cache_mib}",
  ]
  files: [model-f16.gguf]

workload:
  trace: ../requests.jsonl
  rate: 2/s

limits:
  time_to_first_token: 2s
  time_per_output_token: 100ms

space:                           # the first value of each is the baseline
  format: [F16, Q8_0]            # smaller formats lose more quality
  slots: [4, 2, 8, 16]
  batch: [2048, 128, 512]
  micro_batch: [512, 128]
  key_cache: [f16, q8_0]
  value_cache: [f16, q8_0]
  flash_attention: [auto, "off"]
  prompt_cache_mib: [1024, 0]

rules:
  - micro_batch <= batch
  - value_cache == 'f16' or flash_attention == 'auto'   # a quantized value cache needs flash attention

budget:
  trials: 12
