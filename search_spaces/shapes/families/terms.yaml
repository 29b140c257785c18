# The terms that describe a decoder. The values here are Mistral's; a family lists only those in which it differs.
#
# A term is a Python expression over other terms, the config's fields (None where missing) and `layer`, the index of
# the layer. A term that is a mapping is a module, whose keys name its members as checkpoints do. Calling a module
# changes terms inside it, as in mlp(width=8). A member that is None, False or of size 0 is left out.
#
#   size(field, default)                       a field that must be a positive whole number
#   query(rows, columns, bias, copies, active) a matrix; likewise key_value, feed_forward, expert, unsplit, small,
#                                              embedding and head, which are the roles of shape.py
#   of_layer(field)                            this layer's value, where the field may be a list or one number
#   vector(size)                               a norm's weights, or other loose parameters
#   cache(heads, key, value, window, latent)   what the layer keeps for each token; see KVCache in shape.py
#   state(recurrent, channels, kernel, heads)  what the layer keeps for each sequence
#   passes(width)                              the width of an MLP's activations

renamed: {}  # members that the family's checkpoints call otherwise; a quantization_config lists them by name
refused_if: {add_cross_attention: it attends to the output of an encoder (add_cross_attention)}
also_refused_if: {}
attention_kinds: [full_attention, global, sliding_attention, chunked_attention, local]
other_kinds: []

depth: size("num_hidden_layers")
hidden: size("hidden_size")
vocabulary: size("vocab_size")
embedding_width: hidden
position_rows: 0
has_head: not tied  # `tied` is what the config says; some families ignore it
head_bias: false
norm_vectors: 1  # 2 for a norm with a bias, 0 for one with no weights
outer_norms: 1
model_extras: null
model:
  embed_tokens: embedding(vocabulary, embedding_width)
  embed_positions: small(position_rows, hidden)
  norm: vector(outer_norms * norm_vectors * hidden)
  lm_head: "[has_head and head(vocabulary, embedding_width), head_bias and vector(vocabulary)]"
  "": model_extras

kind: layer_types[layer] if layer_types else "full_attention"
attends: kind in attention_kinds
has_mlp: true
sparse: false
norms: 2
mixer: attention
recurrent: null
layer_extras: null
block:
  self_attn: attends and mixer
  linear_attn: not attends and recurrent
  mlp: has_mlp and (moe if sparse else mlp)
  norms: vector(norms * norm_vectors * hidden)
  "": layer_extras

heads: size("num_attention_heads")
kv_heads: size("num_key_value_heads", heads)
head_size: size("head_dim", hidden // heads)
value_size: head_size
output_width: heads * value_size
slides: kind in ("sliding_attention", "chunked_attention", "local") if layer_types else use_sliding_window is not False
window: slides and size("sliding_window", 0) or None
biased: false
qkv_biased: biased
output_biased: biased
query_copies: 1  # 2 where the projection also computes a gate on the output
gate_rows: 0  # of a separate projection for that gate
has_keys: true  # false for a layer that reads another layer's cache
has_values: has_keys
qk_norm_size: 0
one_head_norms: (1 + has_keys) * head_size
all_head_norms: (heads + kv_heads) * head_size
attention_vector: 0  # loose parameters, such as attention sinks
attention:
  q_proj: query(query_copies * heads * head_size, hidden, qkv_biased)
  k_proj: has_keys and key_value(kv_heads * head_size, hidden, qkv_biased)
  v_proj: has_values and key_value(kv_heads * value_size, hidden, qkv_biased)
  o_proj: query(hidden, output_width, output_biased)
  g_proj: query(gate_rows, hidden)
  norms: vector(qk_norm_size + attention_vector)
  cache: has_keys and cache(kv_heads, head_size, value_size, window)

query_rank: size("q_lora_rank", 0)
latent: size("kv_lora_rank") + size("qk_rope_head_dim", 0)
latent_key: size("qk_nope_head_dim") + size("qk_rope_head_dim", 0)
indexes: false
latent_attention:
  q_proj: not query_rank and query(heads * latent_key, hidden)
  q_a_proj: unsplit(query_rank, hidden, biased)
  q_b_proj: query(heads * latent_key, query_rank)
  kv_a_proj_with_mqa: unsplit(latent, hidden, biased)
  kv_b_proj: query(heads * (qk_nope_head_dim + size("v_head_dim")), kv_lora_rank)
  o_proj: query(hidden, heads * v_head_dim, biased)
  g_proj: query(gate_rows, hidden)
  norms: vector(query_rank + kv_lora_rank)
  cache: cache(heads, latent_key, v_head_dim, None, latent)
  indexer: indexes and sparse_indexer
sparse_indexer:  # picks the tokens to attend to, and caches one key of its own for each
  wq_b: unsplit(size("index_n_heads") * size("index_head_dim"), query_rank)
  wk: unsplit(index_head_dim, hidden)
  weights_proj: small(index_n_heads, hidden)
  k_norm: vector(2 * index_head_dim)
  cache: cache(1, index_head_dim, 0, is_index=True)

gated: true
mlp_biased: false
width: size("intermediate_size", 4 * hidden)
mlp:
  gate_proj: gated and feed_forward(width, hidden, mlp_biased)
  up_proj: feed_forward(width, hidden, mlp_biased)
  down_proj: feed_forward(hidden, width, mlp_biased)
  activations: passes(width)

expert_count: size("num_experts")
chosen: size("num_experts_per_tok", 1)
expert_width: size("moe_intermediate_size")
expert_input: hidden
expert_biased: false
router_biased: false
shared_width: 0
has_shared: shared_width > 0
moe_extras: null
routed:
  gate_proj: gated and expert(expert_width, expert_input, expert_biased, expert_count, chosen)
  up_proj: expert(expert_width, expert_input, expert_biased, expert_count, chosen)
  down_proj: expert(expert_input, expert_width, expert_biased, expert_count, chosen)
  activations: passes(chosen * expert_width)
moe:
  gate: small(expert_count, hidden, router_biased)
  experts: routed
  shared_experts: has_shared and mlp(width=shared_width)
  "": moe_extras

delta_keys: size("linear_num_key_heads") * size("linear_key_head_dim")
delta_values: size("linear_num_value_heads") * size("linear_value_head_dim")
delta_channels: 2 * delta_keys + delta_values
delta_heads: (linear_num_key_heads, linear_num_value_heads)
gated_delta_net:
  in_proj_qkv: feed_forward(delta_channels, hidden)
  in_proj_z: feed_forward(delta_values, hidden)
  in_proj_ba: small(2 * linear_num_value_heads, hidden)
  conv1d: small(delta_channels, size("linear_conv_kernel_dim"))
  out_proj: feed_forward(hidden, delta_values)
  vectors: vector(2 * linear_num_value_heads + linear_value_head_dim)
  state: state(delta_values * linear_key_head_dim, delta_channels, linear_conv_kernel_dim, delta_heads)

ssm_width: int(mamba_expand * hidden)
ssm_heads: size("mamba_n_heads")
ssm_groups: size("mamba_n_groups")
ssm_state: size("mamba_d_state")
ssm_kernel: size("mamba_d_conv")
ssm_biased: mamba_proj_bias
ssm_output_biased: ssm_biased
ssm_conv_biased: mamba_conv_bias
ssm_norm_size: ssm_width
ssm_channels: ssm_width + 2 * ssm_groups * ssm_state
mamba2:
  in_proj: feed_forward(ssm_width + ssm_channels + ssm_heads, hidden, ssm_biased)
  conv1d: small(ssm_channels, ssm_kernel, ssm_conv_biased)
  out_proj: feed_forward(hidden, ssm_width, ssm_output_biased)
  vectors: vector(3 * ssm_heads + ssm_norm_size)
  state: state(ssm_width * ssm_state, ssm_channels, ssm_kernel, (ssm_heads, ssm_groups if ssm_groups > 1 else ssm_heads))
