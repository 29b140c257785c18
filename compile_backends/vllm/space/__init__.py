"""vLLM's knobs, their defaults, and the configs that are worth trying, refused or lossy."""
