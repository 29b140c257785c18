# Mixtures of experts. terms.yaml explains the notation.

mixtral:
  sparse: true
  expert_width: width
  renamed: {mlp: block_sparse_moe, gate_proj: w1, down_proj: w2, up_proj: w3}
minimax_m2: {like: mixtral, qk_norm_size: all_head_norms}
phimoe: {like: mixtral, biased: attention_bias, norm_vectors: 2, head_bias: lm_head_bias}
olmoe: {like: olmo2, sparse: true, expert_width: width}
flex_olmo: {like: olmoe}
granitemoe: {biased: attention_bias, sparse: true, expert_width: width, renamed: {mlp: block_sparse_moe}}
granitemoeshared:
  like: granitemoe
  beside_the_experts: {shared_mlp: 'mlp(width=size("shared_intermediate_size", 0))'}
  layer_extras: beside_the_experts
granitemoe_swa: {like: granitemoeshared, attention_vector: heads}
aria_text: {like: llama, sparse: true, expert_width: width, shared_width: width * n_shared_experts}
gpt_oss:
  {biased: attention_bias, sparse: true, expert_width: width, expert_biased: true, router_biased: true, attention_vector: heads}
llama4_text:
  biased: attention_bias
  sparse: layer in moe_layers
  width: size("intermediate_size_mlp")
  expert_width: size("intermediate_size")
  shared_width: expert_width
  window: slides and size("attention_chunk_size", 0) or None
  renamed: {mlp: feed_forward, shared_experts: shared_expert}
dbrx:
  sparse: true
  kv_heads: attn_config["kv_n_heads"]
  expert_count: ffn_config["moe_num_experts"]
  expert_width: ffn_config["ffn_hidden_size"]
  chosen: ffn_config["moe_top_k"]

qwen3_moe:
  like: qwen3
  sparse: num_experts and layer not in (mlp_only_layers or ()) and (layer + 1) % size("decoder_sparse_step", 1) == 0
  renamed: {shared_experts: shared_expert}
qwen3_vl_moe_text: {like: qwen3_moe}
qwen3_omni_moe_text: {like: qwen3_moe}
qwen2_moe:
  like: qwen3_moe
  biased: false
  qkv_biased: qkv_bias
  qk_norm_size: 0
  shared_width: size("shared_expert_intermediate_size", 0)
  moe_extras: vector(hidden)  # the shared expert's gate
flint: {like: qwen3_moe, shared_width: 'size("shared_expert_intermediate_size", 0)', attention_vector: heads}
mellum: {like: qwen3, sparse: 'mlp_layer_types[layer] == "sparse"'}
beam: {like: mellum, norms: 4, gate_rows: heads * head_size, attention_vector: heads}
exaone_moe: {like: mellum, biased: false, shared_width: expert_width * n_shared_experts}
hy_v3: {like: exaone_moe, biased: attention_bias, mlp_biased: mlp_bias}
kolibri1: {like: exaone4, sparse: true, norms: 4, shared_width: 'size("shared_expert_intermediate_size", 0)'}
laguna:
  like: mellum
  heads: size("num_attention_heads") if layer is None else num_attention_heads_per_layer[layer]
  gate_rows: heads if gating in (True, "per-head") else heads * head_size
  router_biased: true
  shared_width: size("shared_expert_intermediate_size", 0)
afmoe:
  like: qwen3
  sparse: layer >= num_dense_layers
  shared_width: expert_width * n_shared_experts
  router_biased: true
  gate_rows: heads * head_size
  norms: 4
hunyuan_v1_moe:
  like: qwen3
  sparse: true
  expert_width: width
  shared_width: width
  chosen: of_layer(moe_topk or 1)
  expert_count: of_layer(num_experts)
  renamed: {shared_experts: shared_mlp}
ernie4_5_moe:
  like: ernie4_5
  sparse: (layer + 1) % moe_layer_interval == 0 and moe_layer_start_index <= layer <= moe_layer_end_index
  shared_width: expert_width * size("n_shared_experts", 0)
  router_biased: true
  head_bias: use_bias
cohere2_moe:
  like: cohere2
  sparse: mlp_layer_types[layer] != "dense"
  width: size("prefix_dense_intermediate_size", expert_width)
  expert_width: size("intermediate_size")
  shared_width: expert_width * size("n_shared_experts", 0)
mimo_v2_flash:
  sparse: mlp_layer_types[layer] == "sparse"
  qkv_biased: attention_bias
  kv_heads: size("num_key_value_heads") * (2 if slides else 1)
  value_size: size("v_head_dim")
  attention_vector: heads if slides else 0
ergo:
  like: mellum
  biased: false
  gated: false
  head_size: hidden // heads
  norms: 6
  width: size("first_dense_intermediate_size")
  shared_width: size("shared_intermediate_size")
  moe_extras: vector((expert_count + 1) * hidden)  # a norm after each expert
minimax_m3_vl_text:
  like: mellum
  biased: false
  attention_kinds: [full_attention, indexed_attention]
  width: size("dense_intermediate_size")
  expert_width: size("intermediate_size")
  shared_width: size("shared_intermediate_size")
  window: null
  block_indexer:
    self_attn.indexer: unsplit((size("index_n_heads") + 1) * size("index_head_dim"), hidden)
    norms: vector(2 * index_head_dim)
    cache: cache(1, index_head_dim, 0, is_index=True)
  layer_extras: kind == "indexed_attention" and block_indexer
minicpm5_moe: {like: exaone_moe, biased: attention_bias, qk_norm_size: 0, query_copies: 2}

glm4_moe:
  qkv_biased: attention_bias
  qk_norm_size: one_head_norms if use_qk_norm else 0
  sparse: layer >= first_k_dense_replace
  shared_width: expert_width * size("n_shared_experts", 0)
glm4v_moe_text: {like: glm4_moe, qk_norm_size: 0}
solar_open: {like: glm4v_moe_text, sparse: true}
sarvam_moe: {like: glm4_moe}
param2moe: {like: glm4_moe}
dots1: {like: glm4_moe, output_biased: attention_bias, qk_norm_size: one_head_norms}

deepseek_v3: {like: glm4_moe, mixer: latent_attention, biased: attention_bias}
deepseek_v2: {like: deepseek_v3, mlp_biased: mlp_bias}
sarvam_mla: {like: deepseek_v3}
kimi_k2: {like: deepseek_v3}
mistral4: {like: deepseek_v3}
glm4_moe_lite: {like: deepseek_v3, sparse: 'mlp_layer_types[layer] == "sparse"'}
axk1: {like: glm4_moe_lite, moe_extras: vector(hidden)}
deepseek_v32: {like: glm4_moe_lite, indexes: true, attention_kinds: [full_attention, indexed_attention]}
glm_moe_dsa: {like: deepseek_v32, indexes: 'indexer_types[layer] != "shared"'}
hy_v4:
  like: glm_moe_dsa
  gate_rows: heads * v_head_dim
  streams: size("hc_mult")
  model_extras: "[small(streams, streams * hidden, True), vector(1)]"
  layer_extras: "[small(2 * streams, streams * hidden, True, 2), vector(4 + heads)]"
axk2:
  like: deepseek_v32
  gated_norms: small(size("gated_norm_rank"), hidden, False, 4 if sparse else 2)
  wider_queries: query(heads * (latent_key + 2 * v_head_dim), query_rank)  # q_b_proj also computes a gate
  layer_extras: "[gated_norms, wider_queries]"
deepseek_v4:  # every layer attends to a short window, and most also to a compressed copy of all earlier tokens
  attention_kinds: [sliding_attention, compressed_sparse_attention, heavily_compressed_attention]
  sparse: true
  shared_width: expert_width
  mlp_biased: mlp_bias
  indexes: kind == "compressed_sparse_attention"
  compression: compress_rates.get(kind)
  entry: head_size
  is_index: false
  compressor_rows: (2 if indexes else 1) * entry
  compressor:
    wkv_and_wgate: small(2 * compressor_rows, hidden)
    position_bias_and_norm: vector(compression * compressor_rows + entry)
    cache: cache(1, entry, 0, None, entry, compression, is_index)
  sparse_indexer:
    wq_b: unsplit(size("index_n_heads") * size("index_head_dim"), query_rank)
    weights_proj: small(index_n_heads, hidden)
    compressor: compressor(entry=index_head_dim, is_index=True)
  output_rank: size("o_groups") * size("o_lora_rank")
  mixer:
    wq_a: unsplit(query_rank, hidden)
    wq_b: query(heads * head_size, query_rank)
    wkv: unsplit(head_size, hidden)
    wo_a: query(output_rank // o_groups, heads * head_size)
    wo_b: query(hidden, output_rank)
    norms_and_sinks: vector(query_rank + head_size + heads)
    cache: cache(1, head_size, 0, size("sliding_window"), head_size)
    compressor: compression and compressor
    indexer: indexes and sparse_indexer
  streams: size("hc_mult")
  model_extras: "[small(streams, streams * hidden, True), vector(1)]"
  layer_extras: "[small((2 + streams) * streams, streams * hidden, True, 2), vector(6)]"
  renamed: {self_attn: attn, mlp: ffn, gate_proj: w1, down_proj: w2, up_proj: w3}
longcat_flash:
  like: deepseek_v3
  depth: size("num_layers")
  latent_key: size("qk_head_dim")
  sparse: true
  expert_width: size("expert_ffn_hidden_size")
  width: size("ffn_hidden_size")
  shared_width: 0
  norms: 4
  router_biased: router_bias
  moe_extras: small(size("zero_expert_num", 0), hidden, router_bias)
  second_half: {self_attn: latent_attention, mlps: "[mlp, mlp]"}
  layer_extras: second_half
