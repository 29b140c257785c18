"""Intel Gaudi, through optimum-habana.

Without `reuse_cache`, most families create their cache in the dtype of their weights. A `bf16` cache beside `fp8`
weights would then be FP8 without scales, so that config is refused; Llama and DeepSeek-V2 are not affected. gpt-oss has
no way around it, and cannot use `fp8`.

Graphs are built during three untimed generations of each shape. For fp8, each tensor's range is recorded on eight short
built-in texts, once for each `tp_degree`, `kv_dtype` and `attention`.
"""
