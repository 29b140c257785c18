import json

import pytest

from search_spaces.errors import FieldError
from search_spaces.privacy.keys import find_keys
from search_spaces.privacy.masking import OutputMask, mask
from search_spaces.study_file.definition import parse_definition

KEY = "planted-4711-marker"
RANDOM = "q7Lm2XvB9rTz4KdW8sYh3NpF6c"


def serve(*arguments, **sections):
    return {"backend": {"name": "server", "serve": ["my-server", *arguments]}, **sections}


@pytest.mark.parametrize(
    "study",
    [
        serve("--api-key", KEY),
        serve(f"--hf-token={KEY}"),
        serve("--admin_key", KEY),
        serve("--token", KEY),
        serve("-password", KEY),
        serve("--clientSecret", KEY),
        serve("env", f"WANDB_KEY={KEY}", "x"),
        serve("sh", "-c", f"DB_PASS={KEY} exec x"),
        serve("sh", "-c", f"exec x --port 1 --api-key '{KEY}'"),
        serve("-H", f"Authorization: Basic {KEY}"),
        serve("--header", f"X-Api-Key: {KEY}"),
        serve("-u", f"me:{KEY}"),
        serve(f"--cache=redis://:{KEY}@host"),
        serve(f"https://host/model?sv=1&sig={KEY}"),
        serve("--extra", json.dumps({"store": {"aws_secret_access_key": KEY}})),
        serve("--extra", json.dumps(json.dumps({"apiKey": KEY}))),
        serve("--anything", f"sk-proj-{KEY}"),
        serve("--anything", RANDOM),
        serve("--api-key", "{word}", space={"word": [KEY]}),
        {"backend": {"serve": f"my-server --api-key {KEY}"}},
        {"backend": {"serve": ("my-server", "--api-key", KEY)}},
        {"space": {"flags": {"--api-key": [None, KEY]}}},
        {"space": {"flags": {f"--api-key={KEY}": [True]}}},
        {"space": {"env": {"AZURE_STORAGE_KEY": KEY}}},
        {"space": {"env": {"OTEL_EXPORTER_OTLP_HEADERS": f"x-team={KEY}"}}},
        {"baseline": {"env": {"hf_token": KEY}}},
        {"baseline": {"flags": {"--loader": {"auth": KEY}}}},
        {"model": f"https://me:{KEY}@host/model"},
    ],
)
def test_a_key_is_refused_without_being_printed(study):
    with pytest.raises(FieldError, match=r"holds a password or token.*environment") as refusal:
        parse_definition(study)
    assert not any(key in f"{refusal.value} {refusal.value!r}" for key in (KEY, RANDOM))


@pytest.mark.parametrize(
    "arguments",
    [
        "--max-tokens 4096 --tokenizer org/Some-Tokenizer-v2 --cache-type-k q8_0 --max-num-batched-tokens=16384",
        "--key /etc/tls/server --ssl-key certs/Server1.pem --api-key-file keys --ssl-keyfile=tls.key",
        "--eos-token <|endoftext|> --stop-token END_OF_TURN --time-per-token 123456789 --token 128001",
        "--sort-key time-to-first-token --key throughput --print-after-pass=iree-codegen-tile",
        "--no-api-key model.gguf --use-auth-token org/Model-7B --hf-token --port 80 --auth none",
        "--revision 0f1e2d3c4b5a69788796a5b40f1e2d3c4b5a6978 --arch Qwen3VLMoeForConditionalGeneration",
        "--api-key $TUNER_API_KEY --hf-token=${HF_TOKEN} https://me:$PASSWORD@host -u 1000:1000",
        "env TOKENIZERS_PARALLELISM=false USE_API_KEY=1 PWD=/work KEY_LENGTH=128",
    ],
)
def test_options_that_only_sound_secret_pass(arguments):
    assert find_keys(serve(*arguments.split())) == find_keys(serve("sh", "-c", arguments)) == []
    assert mask(arguments) == arguments


def test_each_of_several_keys_is_found():
    assert [key.value for key in find_keys(serve("--api-key", KEY, f"{KEY}-2", "model.gguf"))] == [KEY, f"{KEY}-2"]


@pytest.mark.parametrize(
    "line",
    ["x --api-key {}", "['--hf-token', '{}']", "args: {{'api_key': ['{}']}}", "Namespace(api_key='{}', port=1)"],
)
def test_a_printed_command_is_masked(line):
    assert mask(line.format(KEY)) == line.format("***")


def test_a_child_cannot_print_an_inherited_value_whatever_its_name(monkeypatch):
    variables = {"COLOUR": f'{KEY}"é', "PIN": "x9q", "PAIRS": f"a=b,c={RANDOM}", "MODEL": "org/model-7B", "AT": "/opt"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    masked = OutputMask(["serve", "org/model-7B"])(f"{json.dumps(variables)} refused {RANDOM}")
    shown = '{"COLOUR": "${COLOUR}", "PIN": "***", "PAIRS": "${PAIRS}", "MODEL": "org/model-7B", "AT": "/opt"}'
    assert masked == f"{shown} refused ${{PAIRS}}"
