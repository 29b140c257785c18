"""How a backend describes its export, and the server that the export runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PORT = 8000
LOOPBACK, EVERY_ADDRESS = "127.0.0.1", "0.0.0.0"


@dataclass(frozen=True)
class Counters:
    """The names of a server's counters in its `/metrics`."""

    preemptions: str  # requests that were paused or restarted because the KV cache was full
    reused_tokens: str  # prompt tokens that came from the prefix cache
    prompt_tokens: str  # prompt tokens that were looked up there


@dataclass(frozen=True)
class Server:
    """A program that speaks the OpenAI API on loopback, as a served trial starts it."""

    arguments: Sequence[str | Path]
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    folder: Path | None = None  # its working folder
    ready_path: str = "/health"  # answers 200 once requests are taken
    vocabulary: int | None = None  # with it, prompts are sent as token ids; without it, as text
    counters: Counters | None = None
    has_prompt_logprobs: bool = False  # its completions take `prompt_logprobs`, through which quality is scored
    cache_variable: str | None = None  # it is given a lasting folder in this variable, for what it compiles at start-up


@dataclass(frozen=True)
class Container:
    """How an export runs in a container, which has the export as its working folder."""

    command: Sequence[str]  # a server listens on 0.0.0.0:PORT
    image: str = "python:3.11-slim"  # with a pinned tag; requirements.txt is installed on top
    health_path: str | None = "/health"  # None: it serves nothing, and runs once
    resources: Mapping[str, int] = field(default_factory=dict)  # of one replica, by Kubernetes' names; empty: the usual
    host_memory_bytes: int | None = None  # to request. None: on a CPU, from the study; else from the export's size
    variables: Mapping[str, str] = field(default_factory=dict)
    api_key_variable: str | None = None  # that the server reads its key from; the manifest fills it from a secret
    has_requirements: bool = False  # the image has them already
    user: int | None = None  # None: the image's own, since many device files are open only to root
    node_labels: Mapping[str, str] = field(default_factory=dict)  # that a node must have
    needs_shared_memory: bool = False  # its processes talk through /dev/shm even on one device
    hub_token_variable: str | None = (
        None  # it downloads its model with this token, which the manifest takes from a secret
    )
    reserved_prefix: str | None = (
        None  # Kubernetes would turn a Service named so into variables that the server misreads
    )
    checks_key: bool = False  # the command itself refuses to start without a key; else a guard is put before it
    has_bounded_memory: bool = False  # no request takes the server past the backend's `memory_profile`


@dataclass(frozen=True)
class Deployment:
    """What a backend adds to the files that every export has."""

    requirements: Sequence[str]
    usage: str  # for the README, in Markdown
    settings: Mapping[str, Any] = field(default_factory=dict)  # merged into config.json
    container: Container | None = None
    caveats: Sequence[str] = ()  # the measured figures that do not carry over, and why
    context: int | None = None  # the tokens of the longest request that the server takes, if that is known
