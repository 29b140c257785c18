import os
import subprocess

import pytest

from search_spaces.errors import InputError
from search_spaces.model.source import ModelSource
from search_spaces.study_file.definition import parse_definition
from tuner.study.problem import make_planner

SERVE = ["printf", "%s\\n", "--listen={host}:{port}", "{label}"]
CONFIG = {"label": "it's $HOME ${PORT:-8000} ${BIND_ADDRESS:-127.0.0.1} $(id) `id` $_here"}


def backend(folder, model=None, **options):
    given = {"backend": {"name": "server", "serve": SERVE} | options, "space": {"label": list(CONFIG.values())}}
    return make_planner(parse_definition(given), folder, model)


def test_a_trial_listens_on_loopback_and_a_model_gives_the_vocabulary(tmp_path):
    server = backend(tmp_path, ready="/v1/models").server(CONFIG, {}, 21000, tmp_path)
    assert server.arguments[2:] == ["--listen=127.0.0.1:21000", CONFIG["label"]]
    assert (server.ready_path, server.vocabulary) == ("/v1/models", None)
    model = ModelSource("model", {"text_config": {"vocab_size": 999}})
    assert backend(tmp_path, model).server(CONFIG, {}, 21000, tmp_path).vocabulary == 999


def test_the_export_listens_on_loopback_and_its_container_everywhere(tmp_path):
    (output := tmp_path / "export").mkdir()
    container = backend(tmp_path, image="mine:1").write_deployment(CONFIG, {}, output).container

    def printed(variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.check_output(container.command, cwd=output, env=environment, text=True).splitlines()

    assert printed({"PORT": "9"}) == ["--listen=127.0.0.1:9", CONFIG["label"]]
    assert printed({**container.variables, "TUNER_ALLOW_NO_KEY": "1"})[0] == "--listen=0.0.0.0:8000"
    assert (container.image, container.health_path) == ("mine:1", "/health")


@pytest.mark.parametrize(
    ("options", "variable"),
    [
        ({"api_key_variable": "MY_KEY"}, "MY_KEY"),
        ({"serve": ["sh", "-c", 'echo {port} --api-key "$TUNER_API_KEY"', "{label}"]}, "TUNER_API_KEY"),
    ],
)
def test_the_container_starts_only_with_the_servers_own_key(tmp_path, options, variable):
    (output := tmp_path / "export").mkdir()
    container = backend(tmp_path, **options).write_deployment(CONFIG, {}, output).container

    def starts(**variables):
        environment = {"PATH": os.environ["PATH"], **container.variables, **variables}
        return subprocess.run(container.command, cwd=output, env=environment, check=False).returncode == 0

    assert container.api_key_variable == variable
    assert [starts(), starts(OTHER_KEY="k"), starts(**{variable: ""})] == [False] * 3
    assert starts(**{variable: "k"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"serve": ["serve", "{label}"]}, "each trial has its own port"),
        ({"compile": ["build", "{port}"]}, "unknown placeholder {port}"),
        ({"ready": "http://localhost/health"}, "expected a path on the server"),
        ({"api_key_variable": "sk-123"}, "not the key itself"),
        ({"image": "a\nRUN b"}, "expected the name of a container image"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        backend(tmp_path, **options)
