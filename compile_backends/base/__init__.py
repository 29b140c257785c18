"""What backends are built from. `compile_backends.plugin` names the public part."""
