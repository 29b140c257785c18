"""How a config is measured."""
