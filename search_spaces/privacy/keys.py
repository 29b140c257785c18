"""Recognizes keys, passwords and tokens, by the name that they are given or by their own form.

Nothing here looks at the environment, so every machine gives the same answer.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

Place = tuple[object, ...]

STAND_IN = re.compile(r"\*\*\*key-in-([A-Z_][A-Z\d_]*)\*\*\*")  # is shown for a stored key, and names its variable

# These match a name in lower case, with `_` between its words.
_SURE_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|secret|credentials?|authorization|api_?keys?|_pwd|connection_string"
    r"|(?:access|secret|private|account|auth|master|license|subscription)_?key"
    r"|(?:db|redis|admin|user|proxy)_pass|access_code|(?:hf|hub|auth|access|api|bearer|session|refresh)_?token)(?:_?\d+)?$"
)
_LIKELY_NAME = re.compile(r"(?:^|_)(?:keys?|token|auth|cookie|bearer|jwt|creds|sig|(?<=_)pat|(?<=_)pw)(?:_?\d+)?$")
_INNOCENT_NAME = re.compile(
    r"(?:^|_)(?:(?:[be]os|eo[dt]|pad|unk|sep|cls|mask|stop|start|end|first|last|next|special|image|video|audio|per"
    r"|output|input)_token|(?:cache|sort|group|partition|primary|public|prompt|text|input|output|label|metric)_keys?)$"
    r"|^(?:no|use|skip|enable|disable|require|allow)_"
)
_SURE_VARIABLE = re.compile(r"[A-Z\d_]+_(?:PASS|HEADERS)")  # in lower case, these are a compiler's words
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")

_PLACEHOLDER = re.compile(r"\$[{(]?[A-Za-z_].*|\{[\w.+-]+\}.*|<.*>|`.*")
_SETTING = re.compile(r"true|false|yes|no|on|off|none|null|auto|\d{1,3}|\d+\.\d.*|[\W_]{,2}", re.IGNORECASE)
_FILE = re.compile(r"@?(?:(?:~|\.\.?)?/[\w./@ -]*|[\w./-]+\.(?:pem|key|crt|json|txt|ya?ml|env)|[a-z_.-]+/[a-z_./-]+)")
_PLAIN_WORD = re.compile(r".{,7}|[a-z_]{,15}|\d{,15}")

# A name and its value in a shell line, a header, a URL's query, JSON, YAML or a printed list of arguments.
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>(?P<option>--?)?[A-Za-z][\w.-]{0,80}+)
    (?=(?P<sign>\\?["']?(?:=|:\ *)|(?(option)(?:["'],)?\ +(?!["']?-)|(?!)))
    \[?(?P<quote>\\?["'])?(?:(?i:Bearer|Basic|Token)(?:\ |%20))?
    (?P<key>(?(quote)[^"'\n]{0,999}[^"'\n\\]|[^\s"'&;,]{1,999})))""",
    re.VERBOSE,
)
_FORMS = [
    re.compile(pattern)
    for pattern in (
        r"""://[^\s/:@"']{0,256}:(?!\d+[/,])(?P<key>[^\s@"']{1,999}(?:@[^\s/@"']{1,99})*)(?=@)""",
        r"https?://(?P<key>[\w-]{20,999})@",
        r"\bBearer (?P<key>[\w+/=.~-]{16,})",
        r"""(?:^|\s)(?:-u|--user)[ =]["']?[A-Za-z][\w.@-]*:(?P<key>[^\s"']+)""",
        r"\b(?P<key>(?:hf|gsk|gh[opsu]|github_pat)_\w{30,}|(?:sk|nvapi|glpat|xox[abp])-[\w-]{20,})",
        r"\b(?P<key>A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}\.eyJ[\w-]+\.[\w-]*)",
        r"PRIVATE KEY-----\s*(?P<key>[\w+/=\s\\]{16,})",
    )
]
_FURTHER_VALUE = re.compile(r"[\w-]{12,}")  # as in vLLM's `--api-key ONE TWO`
_LONG_WORD = re.compile(r"[A-Za-z\d]{24,}")
_RANDOM_CHANGES = 0.45  # of neighbours in random text, 62% differ in kind: capital, small letter or digit


@dataclass(frozen=True)
class Key:
    path: Place  # of the text that holds it
    name: str  # of its option, variable or field
    value: str


def looks_secret(name: str, value: object) -> bool:
    """Whether a variable or an option is a key, or holds one anywhere in its text, list or mapping."""
    return bool(find_keys({name: value}))


def is_key(name: str, value: str) -> bool:
    """Whether the name says that the whole value is a key."""
    words = _WORD_BREAK.sub("_", name).strip("_").lower()
    is_sure = _SURE_NAME.search(words) or _SURE_VARIABLE.fullmatch(name)
    if not (is_sure or _LIKELY_NAME.search(words)) or _INNOCENT_NAME.search(words):
        return False
    if any(innocent.fullmatch(value) for innocent in (_PLACEHOLDER, _SETTING, _FILE)):
        return False
    return bool(is_sure) or not _PLAIN_WORD.fullmatch(value)


def stand_ins(keys: Iterable[Key]) -> dict[str, str]:
    """The text to show in place of each key. Different keys get different ones."""
    found: dict[str, str] = {}
    for key in keys:
        stem = re.sub(r"^[^A-Z]+", "", re.sub(r"[^A-Z\d]+", "_", key.name.upper()))
        stem = stem if is_key(stem, key.value) else "STUDY_KEY"
        names = (f"***key-in-{stem}{f'_{number}' * (number > 1)}***" for number in itertools.count(1))
        found.setdefault(key.value, next(name for name in names if name not in found.values()))
    return found


def keys_in_text(text: str) -> Iterator[re.Match[str]]:
    """Each match has the key as its group `key`."""
    for match in _NAMED.finditer(text):
        is_prose = match["sign"].startswith(":") and not match["quote"] and _PLAIN_WORD.fullmatch(match["key"])
        if not is_prose and is_key(match["name"], match["key"]):
            yield match
    for form in _FORMS:
        yield from (match for match in form.finditer(text) if not _PLACEHOLDER.fullmatch(match["key"]))


def find_keys(content: object) -> list[Key]:
    """The keys in a study's definition, or in any other nest of lists and mappings."""
    texts = list(_named_texts(content, (), ""))
    # In `--api-key {word}`, each value of the knob `word` is a key.
    knobs = {knob: option for _, name, text in texts for knob, option in _knobs_as_keys(name, text)}
    return [
        Key(path, key_name or name, value)
        for path, name, text in texts
        for key_name, value in _keys_of(knobs.get(name, name), text)
    ]


def _keys_of(name: str, text: str) -> Iterator[tuple[str, str]]:
    if is_key(name, re.sub(r"(?i)^(?:Bearer|Basic|Token) ", "", text)):
        yield name, text
        return
    yield from ((name, match[0]) for match in STAND_IN.finditer(text))
    for match in keys_in_text(f"{name} {text}" if name in ("-u", "--user") else text):
        yield match.groupdict().get("name", ""), match["key"]
    yield from ((name, word) for word in _LONG_WORD.findall(text) if _looks_random(word))


def _knobs_as_keys(name: str, text: str) -> Iterator[tuple[str, str]]:
    for label, value in [(name, text), *(match.group("name", "key") for match in _NAMED.finditer(text))]:
        if (knob := re.fullmatch(r"\{([\w.+-]+)\}", value)) and is_key(label, "word"):
            yield knob[1], label


def _named_texts(content: object, path: Place, name: str) -> Iterator[tuple[Place, str, str]]:
    """Each text, with the name that it is the value of: the option before it, or else the nearest field."""
    if isinstance(content, Mapping):
        for field, value in content.items():
            yield path, "", str(field)  # a flag may be written with its value, as one name
            yield from _named_texts(value, (*path, field), name if field in ("values", "value") else str(field))
    elif isinstance(content, list | tuple):
        option = name
        is_first_value = False
        for number, item in enumerate(content):
            is_option = isinstance(item, str) and item.startswith("-") and not is_key(name, item)
            is_value = not is_option and (is_first_value or _FURTHER_VALUE.fullmatch(str(item)))
            yield from _named_texts(item, (*path, number), option if is_value else name)
            is_first_value = is_option and "=" not in item
            if not is_value:
                option = item if is_first_value else name
    elif isinstance(content, str | int):
        yield path, name, str(content)


def _looks_random(word: str) -> bool:
    kinds = [(letter.isupper(), letter.islower()) for letter in word]
    changes = sum(one != other for one, other in itertools.pairwise(kinds))
    return len(set(kinds)) == 3 and changes > _RANDOM_CHANGES * len(word)
