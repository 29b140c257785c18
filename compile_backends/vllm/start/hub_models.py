"""What vLLM would fetch from the Hub besides the model: a tokenizer, a draft model, adapters, or the model's code.

Trials run offline, so these are downloaded first. An export names the commits that were downloaded.
"""

import filecmp
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compile_backends.plugin import ModelSource
from compile_backends.vllm.start.launch import Launch
from search_spaces.model import hub
from search_spaces.model.files import CONFIG, class_maps, code_repositories, local_companions, mapped_classes

Options = dict[str, Any]
Key = tuple[str, ...]  # an option, and then a field if its value is a mapping

MISTRAL_WEIGHTS = ("consolidated*.safetensors", "consolidated*.safetensors.index.json")
_MISTRAL_CONFIG = "params.json"
_DRAFT_FOLDER = "draft"
_ADAPTERS = "lora-modules"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SHORT_HUB_ID = re.compile(r"\w[\w.-]*")  # such as gpt2


@dataclass(frozen=True)
class RepositoryOption:
    """A place in vLLM's options that may name a repository."""

    key: Key
    revision_key: Key | None  # None: vLLM has no option for its revision
    has_weights: bool


_REFERENCES = (
    RepositoryOption(("tokenizer",), ("tokenizer-revision",), has_weights=False),
    RepositoryOption(("hf-config-path",), None, has_weights=False),
    RepositoryOption(("speculative-config", "model"), ("speculative-config", "revision"), has_weights=True),
    RepositoryOption(("speculative-config.model",), ("speculative-config.revision",), has_weights=True),
    RepositoryOption(("spec-model",), ("speculative-config", "revision"), has_weights=True),
)


def with_whole_paths(options: Options, folder: Path) -> Options:
    """A name that exists in the study's folder is a path, and no Hub id. vLLM runs in another folder."""
    for reference in _REFERENCES:
        if isinstance(name := _at(options, reference.key), str) and name and (folder / name).is_dir():
            options = _with(options, reference.key, str((folder / name).absolute()))
    return options


def for_trial(launch: Launch, model: ModelSource) -> Launch:
    """Downloads what the options name, and puts each folder in the place of its Hub id."""
    options = dict(launch.options)
    folders = [model.folder()]
    if model.revision and _MISTRAL_CONFIG in model.files:  # where both are published, vLLM prefers Mistral's format
        hub.snapshot(model.location, model.revision, MISTRAL_WEIGHTS)
    for reference, repository, revision in _named(options, model):
        folder = (hub.whole_model if reference.has_weights else hub.without_weights)(repository, revision)
        options = _with(options, reference.key, str(folder))
        folders.append(folder)
    if adapters := _adapters(options):
        options[_ADAPTERS] = [_downloaded_adapter(adapter) for adapter in adapters]
    if options.get("trust-remote-code"):
        for repository in sorted(set().union(*map(code_repositories, folders))):
            for revision in {None, options.get("code-revision")}:  # a tokenizer's code ignores that option
                hub.snapshot(repository, revision, ["*.py"])
    return launch.with_options(options)


def for_export(launch: Launch, model: ModelSource, output: Path) -> Launch:
    """Pins each repository's commit. Without that, vLLM would look for the model's own commit in a tokenizer's.

    A local draft model is copied.
    """
    options = dict(launch.options)
    named = list(_named(options, model))
    for reference in (each for each in _REFERENCES if each.has_weights):
        if isinstance(path := _at(options, reference.key), str) and Path(path).is_absolute() and Path(path).is_dir():
            shutil.copytree(path, output / _DRAFT_FOLDER, ignore=shutil.ignore_patterns(".*"))
            options = _with(options, reference.key, _DRAFT_FOLDER)
    for reference, repository, revision in named:
        commit = hub.last_fetched(repository, revision)
        if reference.revision_key:
            options = _with(options, reference.revision_key, commit)
        else:
            shutil.copytree(hub.without_weights(repository, commit), output / reference.key[0])
            options = _with(options, reference.key, reference.key[0])
    if model.revision and options.get("trust-remote-code") and (of_code := _only_code_repository(model)):
        options["code-revision"] = hub.last_fetched(of_code, options.get("code-revision"))
    has_hub_adapter = any(_is_hub_id(_adapter_path(adapter)) for adapter in _adapters(options))
    return launch.with_options(options, uses_hub=bool(named) or has_hub_adapter)


def gather_code(folder: Path, options: Mapping[str, Any]) -> None:
    """Copies the code that an exported model takes from other repositories into its folder, so it needs no Hub."""
    if not options.get("trust-remote-code"):
        return
    for repository in sorted(code_repositories(folder)):
        source = hub.snapshot(repository, hub.last_fetched(repository, options.get("code-revision")), ["*.py"])
        modules = [name for name in local_companions(source) if name.endswith(".py")]
        if any((folder / name).exists() and not filecmp.cmp(folder / name, source / name, False) for name in modules):
            continue  # the model's own code has these names, so vLLM fetches that repository itself
        for name in modules:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, folder / name)
        for file in class_maps(folder):
            file.write_bytes(file.read_bytes().replace(f'"{repository}--'.encode(), b'"'))


def _only_code_repository(model: ModelSource) -> str | None:
    """`--code-revision` applies to every class that the config names, so it can pin only if they share a repository."""
    config = hub.download(model.location, str(model.revision), [CONFIG]) / CONFIG
    places = {name.rpartition("--")[0] for name in mapped_classes(config)}
    return places.pop() or None if len(places) == 1 else None


def _named(options: Options, model: ModelSource) -> Iterator[tuple[RepositoryOption, str, str | None]]:
    """Each reference that names a repository, with that repository and its revision."""
    for reference in _REFERENCES:
        name = _at(options, reference.key)
        # Without a slash, a draft model's name is a method, such as ngram.
        if _is_hub_id(name) or (not reference.has_weights and _is_hub_id(name, _SHORT_HUB_ID)):
            revision = _at(options, reference.revision_key) if reference.revision_key else None
            yield reference, name, revision or (model.revision if name == model.location else None)


def _is_hub_id(name: object, form: re.Pattern[str] = _HUB_ID) -> bool:
    return isinstance(name, str) and bool(form.fullmatch(name))


def _at(options: Options, key: Key) -> Any:
    value: Any = options
    for name in key:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _with(options: Options, key: Key, value: str) -> Options:
    name, *inner = key
    return options | {name: _with(options.get(name) or {}, tuple(inner), value) if inner else value}


def _adapters(options: Options) -> list[str | Options]:
    """Each is `name=path`, or a mapping with those two keys, which may be written as JSON."""
    given = options.get(_ADAPTERS) or []
    listed = given if isinstance(given, list) else [given]
    return [json.loads(each) if isinstance(each, str) and each.startswith("{") else each for each in listed]


def _adapter_path(adapter: str | Options) -> str:
    return str(adapter.get("path")) if isinstance(adapter, dict) else adapter.partition("=")[2]


def _downloaded_adapter(adapter: str | Options) -> str:
    path = _adapter_path(adapter)
    path = str(hub.whole_model(path, None)) if _is_hub_id(path) else path
    return json.dumps(adapter | {"path": path}) if isinstance(adapter, dict) else f"{adapter.partition('=')[0]}={path}"
