"""The most tokens that one sequence of a model may have."""

from search_spaces.model_source import ModelSource
from search_spaces.shapes.fields import language_model
from search_spaces.shapes.positions import read_positions


def model_context(model: ModelSource | None) -> int | None:
    """None if the model's config gives no length."""
    positions = read_positions(language_model(model.config)) if model else None
    return positions.longest if positions else None


def too_long(tokens: int, context: int) -> str:
    return f"a request has {tokens:,} tokens, prompt and reply together, and the model's context is {context:,}"
