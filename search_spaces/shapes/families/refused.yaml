# The causal models of transformers that are not sized, under the reason. Reading them as a Llama would miscount them.

it is an encoder, not a decoder that generates text:
  [bert, bert-generation, big_bird, camembert, data2vec-text, electra, ernie, megatron-bert, rembert, roberta,
   roberta-prelayernorm, roc_bert, roformer, xlm, xlm-roberta, xlm-roberta-xl, xmod]
it is the decoder of a model that has an encoder:
  [bart, bigbird_pegasus, blenderbot, blenderbot-small, marian, mbart, musicgen, musicgen_decoder, musicgen_melody,
   musicgen_melody_decoder, mvp, pegasus, plbart, prophetnet, trocr, whisper]
it has only a recurrent state, and no KV cache: [falcon_mamba, mamba, mamba2, rwkv, xlstm]
it has no KV cache of the usual kind: [cpmant, openai-gpt, reformer, xlnet]
it drafts tokens for another model, and reads that model's cache: [gemma4_assistant, gemma4_unified_assistant]
its layers are of a kind that is not described yet:
  [blt, dory, dots3_note_text, git, hrm_text, inkling2_loop_text, inkling2_text, inkling_text, jetmoe,
   kolibri1_1, modernbert-decoder, moshi, qwen4_exp_text, zamba, zamba2, zaya]
