"""AWS Inferentia and Trainium, through optimum-neuron.

The worker calls the compiled graphs as the library's vLLM plugin does: prompts one at a time (all together for
`mixtral`), then the whole batch one token at a time.

optimum-neuron ignores `NEURON_CC_FLAGS`, so a study's flags are merged into the library's own. Each compile has an
empty cache and a work folder of its own, so none replays an old failure or deletes another's files.
"""
