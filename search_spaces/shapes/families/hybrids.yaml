# Decoders that mix attention with layers that keep a fixed state for each sequence. terms.yaml explains the notation.

qwen3_5_text: {like: qwen3, other_kinds: [linear_attention], recurrent: gated_delta_net, query_copies: 2}
qwen3_5_moe_text:
  like: qwen3_5_text
  sparse: true
  shared_width: size("shared_expert_intermediate_size", 0)
  moe_extras: vector(hidden)  # the shared expert's gate
  renamed: {shared_experts: shared_expert}
qwen3_next:
  like: qwen3_5_moe_text
  sparse: num_experts and layer not in (mlp_only_layers or ()) and (layer + 1) % size("decoder_sparse_step", 1) == 0
  renamed: {shared_experts: shared_expert, in_proj_qkv: in_proj_qkvz, in_proj_z: in_proj_qkvz}
lara_mini: {like: qwen3_5_moe_text, query_copies: 1, moe_extras: null}
olmo_hybrid: {like: olmo2, other_kinds: [linear_attention], recurrent: gated_delta_net}

qwen4_text:
  like: qwen3_5_text
  attention_kinds: [full_attention, indexed_attention]
  norm_vectors: 0
  streams: size("hc_count") * hidden
  index_size: size("indexer_head_dim")
  stream_mixer: "[vector(streams), unsplit(size('hc_lowrank'), streams, False, 2)]"
  model_extras: stream_mixer
  block_indexer:
    index_qk_proj: unsplit((size("indexer_n_heads") + size("indexer_kv_heads")) * index_size, hidden)
    norms: vector(2 * index_size)
    cache: cache(indexer_kv_heads, index_size, 0, is_index=True)
  around_the_mixer:
    self_attn.indexer: attends and block_indexer
    attn_hyper_connection: "[stream_mixer, small(hc_count, streams)]"
    mlp_hyper_connection: "[stream_mixer, small(hc_count, streams)]"
  layer_extras: around_the_mixer
qwen4_moe_text:
  like: qwen4_text
  sparse: true
  shared_width: size("shared_expert_intermediate_size", 0)
  moe_extras: vector(hidden)
  renamed: {shared_experts: shared_expert}
  also_refused_if: {ple_layer_ids: its n-gram embeddings are not described (ple_layer_ids)}

kimi_linear:
  like: glm4_moe_lite
  has_head: true
  other_kinds: [linear_attention]
  recurrent: delta_attention
  delta_size: size("linear_head_dim")
  delta_width: size("linear_num_heads") * delta_size
  delta_gates: "[unsplit(delta_size, hidden, False, 2), feed_forward(delta_width, delta_size, False, 2)]"
  delta_attention:
    q_proj: feed_forward(delta_width, hidden)
    k_proj: feed_forward(delta_width, hidden)
    v_proj: feed_forward(delta_width, hidden)
    o_proj: feed_forward(hidden, delta_width)
    g_proj: delta_gates
    b_proj: small(linear_num_heads, hidden)
    conv1d: small(3 * delta_width, size("linear_conv_kernel_dim"))
    vectors: vector(delta_width + linear_num_heads + delta_size)
    state: state(delta_width * delta_size, 3 * delta_width, linear_conv_kernel_dim, (linear_num_heads,))
  renamed: {linear_attn: self_attn}
bailing_hybrid: {like: kimi_linear, gate_rows: heads, delta_gates: "feed_forward(delta_width, hidden, False, 2)"}
minimax:
  like: mixtral
  other_kinds: [linear_attention]
  recurrent: lightning_attention
  lightning_attention:
    qkv_proj: query(3 * heads * head_size, hidden)
    output_gate: query(heads * head_size, hidden)
    out_proj: query(hidden, heads * head_size)
    norm: vector(heads * head_size)
    state: state(heads * head_size**2)

nemotron_h:  # each layer is one mixer: attention, Mamba-2, an MLP or experts
  depth: len(layer_types)
  has_head: true
  other_kinds: [linear_attention, mlp, moe]
  recurrent: kind == "linear_attention" and mamba2
  has_mlp: kind in ("mlp", "moe")
  sparse: kind == "moe"
  norms: 1
  gated: false
  mlp_biased: mlp_bias
  window: null
  shared_width: size("moe_shared_expert_intermediate_size", width)
  expert_input: size("moe_latent_size", hidden)
  latent_projections:
    fc1_latent_proj: unsplit(expert_input, hidden, mlp_bias)
    fc2_latent_proj: unsplit(hidden, expert_input, mlp_bias)
  moe_extras: moe_latent_size and latent_projections
  ssm_heads: size("mamba_num_heads")
  ssm_width: ssm_heads * size("mamba_head_dim")
  ssm_groups: size("n_groups")
  ssm_state: size("ssm_state_size")
  ssm_kernel: size("conv_kernel")
  ssm_biased: use_bias
  ssm_conv_biased: use_conv_bias
  renamed: {self_attn: mixer, linear_attn: mixer, mlp: mixer, embed_tokens: embeddings}
bamba:
  like: llama
  attends: layer in (attn_layer_indices or ())
  recurrent: mamba2
  renamed: {linear_attn: mamba, mlp: feed_forward}
falcon_h1:  # attention and Mamba-2 side by side in every layer
  like: llama
  kind: "'full_attention'"
  ssm_width: size("mamba_d_ssm", int(mamba_expand * hidden))
  ssm_norm_size: ssm_width if mamba_rms_norm else 0
  ssm_output_biased: projectors_bias
  beside_attention: {mamba: mamba2}
  layer_extras: beside_attention
  renamed: {mlp: feed_forward}
granitemoehybrid:
  like: granitemoeshared
  other_kinds: [linear_attention]
  recurrent: mamba2
  has_mlp: num_experts
  renamed: {linear_attn: mamba, mlp: block_sparse_moe}
jamba:
  attends: layer % attn_layer_period == attn_layer_offset
  sparse: num_experts > 1 and layer % expert_layer_period == expert_layer_offset
  expert_width: width
  step_rank: size("mamba_dt_rank")
  recurrent:
    in_proj: feed_forward(2 * ssm_width, hidden, ssm_biased)
    conv1d: small(ssm_width, ssm_kernel, ssm_conv_biased)
    x_proj: feed_forward(step_rank + 2 * ssm_state, ssm_width)
    dt_proj: feed_forward(ssm_width, step_rank, True)
    out_proj: feed_forward(hidden, ssm_width, ssm_biased)
    vectors: vector(ssm_width * (ssm_state + 1) + step_rank + 2 * ssm_state)
    state: state(ssm_width * ssm_state, ssm_width, ssm_kernel)
  renamed: {linear_attn: mamba, mlp: feed_forward}
recurrent_gemma:
  attends: block_types[layer % len(block_types)] == "attention"
  window: size("attention_window_size")
  qkv_biased: attention_bias
  output_biased: true
  mlp_biased: true
  width: size("intermediate_size") // 2
  lru: size("lru_width", hidden)
  recurrent:
    linear_x: feed_forward(lru, hidden, True)
    linear_y: feed_forward(lru, hidden, True)
    linear_out: feed_forward(hidden, lru, True)
    conv_1d: small(lru, size("conv1d_width"), True)
    rg_lru: "[small(lru // heads, lru // heads, True, 2 * heads), vector(lru)]"
    state: state(lru, lru, conv1d_width)
  renamed: {self_attn: temporal_block, linear_attn: temporal_block, mlp: mlp_block}

lfm2_moe:
  other_kinds: [conv]
  qk_norm_size: one_head_norms
  sparse: layer >= num_dense_layers
  recurrent:
    in_proj: feed_forward(3 * hidden, hidden, conv_bias)
    conv: small(hidden, size("conv_L_cache"), conv_bias)
    out_proj: feed_forward(hidden, hidden, conv_bias)
    state: state(0, hidden, conv_L_cache)
  renamed: {linear_attn: conv, mlp: feed_forward, gate_proj: w1, down_proj: w2, up_proj: w3, o_proj: out_proj}
lfm2:
  like: lfm2_moe
  sparse: false
  narrowed: int(2 * size("intermediate_size") / 3)
  adjusted: round_up(int(block_ffn_dim_multiplier * narrowed), block_multiple_of) if block_ffn_dim_multiplier else narrowed
  width: adjusted if block_auto_adjust_ff_dim else size("intermediate_size")
lfm3:
  like: lfm2_moe
  sparse: false
  biased: attention_bias
  gate_rows: heads if use_attention_gate else 0
  norms: 4 if use_sandwich_norm else 2
