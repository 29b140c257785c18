"""The operations of the decoder on a GPU, shaped so that IREE gives them matrix instructions."""
