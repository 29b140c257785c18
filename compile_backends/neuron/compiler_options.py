"""Collects a config's compiler options from `NEURON_CC_FLAGS` and its flags, and its runtime variables."""

import shlex

from compile_backends.neuron.runtime import flags
from compile_backends.plugin import Config, flag_arguments
from compile_backends.runtime.cards import neuron as cores
from search_spaces.knobs import as_text

CC_FLAGS = "NEURON_CC_FLAGS"
RUN_TIME_PREFIX = "NEURON_RT_"
# These options belong to the SDK's cache, and the compiler itself does not accept them.
_CACHE_OPTIONS = ("--cache_dir", "--no_cache", "--no-cache", "--retry_failed_compilation")
_SET_BY = {
    **dict.fromkeys(["--target", "--lnc", "NEURON_PLATFORM_TARGET_OVERRIDE"], "the study's device"),
    **dict.fromkeys([cores.VISIBLE, "NEURON_RT_NUM_CORES"], "tp_degree"),
    **dict.fromkeys(["--output", "--framework", "BASE_COMPILE_WORK_DIR", "NEURON_COMPILE_CACHE_URL"], "tuner"),
}


def compiler_options(config: Config) -> flags.Options:
    """An option under `flags` overrides the same one in NEURON_CC_FLAGS. Raises ValueError if they cannot be parsed."""
    given = config.get(CC_FLAGS)
    in_variable = flags.parse([] if given is None else shlex.split(as_text(given)))
    own = flags.parse(flag_arguments({name: value for name, value in config.items() if value is not False}))
    return {name: words for name, words in (in_variable | own).items() if name not in _CACHE_OPTIONS}


def why_refused(config: Config) -> list[str]:
    try:
        options = compiler_options(config)
    except ValueError as error:
        return [f"the compiler's flags cannot be read: {error}"]
    taken = [name for name in _SET_BY if name in options or config.get(name) is not None]
    return [f"{name} is set by {_SET_BY[name]}" for name in taken]


def casts_to_fp8(config: Config) -> bool:
    return "fp8" in " ".join(compiler_options(config).get("--auto-cast-type", ()))
