"""An export's `generate`, `bench` and `serve`, for any engine. Copied into exports, so it needs none of the tuner."""
