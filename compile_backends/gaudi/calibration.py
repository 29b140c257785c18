"""The prompts on which FP8's tensor ranges are recorded. Perplexity is measured on other text."""

from importlib import resources

from tokenizers import Tokenizer

from compile_backends.plugin import ModelSource
from search_spaces.model import hub as model_hub
from search_spaces.model.files import TOKENIZER

_LONGEST_PROMPT = 256


def calibration_prompts(model: ModelSource) -> list[list[int]]:
    """One prompt per paragraph, all of one length so that they share a graph. Empty if there is no tokenizer."""
    if not model.has_tokenizer:
        return []
    folder = model_hub.download(model.location, model.revision, [TOKENIZER]) if model.revision else model.folder()
    text = resources.files(__package__).joinpath("calibration_text.txt").read_text(encoding="utf-8")
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    prompts = [tokenizer.encode(paragraph).ids for paragraph in text.split("\n\n")]
    length = min(_LONGEST_PROMPT, *map(len, prompts))
    return [prompt[:length] for prompt in prompts]
