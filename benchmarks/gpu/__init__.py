"""The IREE backend on a GPU, against transformers, its own memory predictor and the device's ceilings."""
