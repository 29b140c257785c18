"""vLLM, on every platform that it or one of its plugins supports."""
