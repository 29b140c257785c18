"""One command that a user runs today, as its program would see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class CommandLine:
    words: Sequence[str]  # the program and its arguments; without `has_program`, only the arguments
    variables: Mapping[str, str] = field(default_factory=dict)
    image: str | None = None  # None outside a container, and empty in one whose image is not named
    mounts: Mapping[str, str] = field(default_factory=dict)  # the host's path for each path in the container
    has_program: bool = True  # false where the words go to the image's own entry point, if it has one
    folder: str = ""  # where the command's relative paths start
    files: Mapping[str, str] = field(default_factory=dict)  # the text of files that a manifest puts in the container
    unknown: frozenset[str] = frozenset()  # texts such as $NAME that stand in the words, for lack of their values
    notes: Sequence[str] = ()  # sentences for the user, on how it was read

    def on_host(self, path: str) -> str:
        """A path that is relative starts with a dot, so that it cannot be taken for a name on the Hub."""
        whole = PurePosixPath(self.folder, path)
        for inside in sorted(self.mounts, key=len, reverse=True):
            if whole.is_relative_to(inside):
                return _as_path(self.mounts[inside] / whole.relative_to(inside))
        return _as_path(whole)

    def file_or_name(self, word: str) -> str:
        """The host's path if the word names a file or a folder, and otherwise the word."""
        path = self.on_host(word)
        return path if word.startswith(("/", "./", "../", "~/")) or existing(path) else word

    def unknown_in(self, value: object) -> list[str]:
        return sorted(text for text in self.unknown if text in str(value))


def _as_path(path: PurePosixPath) -> str:
    return str(path) if str(path).startswith(("/", ".", "~")) else f"./{path}"


def existing(text: str) -> Path | None:
    """The file or folder that a text names, if it is a path at all."""
    try:
        path = Path(text).expanduser()
        return path if text and path.exists() else None
    except (OSError, RuntimeError, ValueError):
        return None
