# Needs no GPU and no weights: tuner run examples/mi300x-compile-only.yaml --compile-only
# For each build it reports the share of arithmetic on matrix units, the registers and the spills.
name: llama-8b-mi300x
model: llama-3.1-8b.json
device: {name: mi300x, count: 8}
backend: iree
workload: {input_tokens: 11478, output_tokens: 128}
baseline: {tp_degree: 8, batch_size: 4, block_seq_stride: 48}
space:
  tp_degree: [2, 8]
  batch_size: 4
  block_seq_stride: 48
  prefill_chunk: [0, 2048]
  prefill_tile: [auto, 128x128x64]   # rows x outputs x depth of one workgroup; `auto` leaves it to IREE
  attention_tile: [auto, 128]
  # tuning_spec: my-spec.mlir        # or a spec of your own, in place of the tiles
