"""The server that a served trial starts is the export's own."""

import json
import os
import subprocess

import openai
import pytest

from tests.support.iree import backend_for, build, config_for

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client's warning about /v1/completions


@pytest.mark.parametrize(("name", "knobs"), [("iree", {"weight_layout": "panels", "tile_rows": 1}), ("pytorch", {})])
def test_it_has_the_exports_code_and_settings_and_links_to_the_weights(tiny_llama, tmp_path, monkeypatch, name, knobs):
    monkeypatch.setenv("TUNER_API_KEY", "meant for another server")
    backend = backend_for(tiny_llama, backend=name, workload={"input_tokens": 8, "output_tokens": 8})
    config = config_for(backend, dtype="fp32", **knobs)
    folders = build(backend, backend.build_steps(config, backend.probe()), tmp_path).folders
    (export := tmp_path / "export").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    settings = backend.write_deployment(config, folders, export).settings
    server = backend.server(config, folders, 0, scratch)

    assert json.loads(json.dumps(settings)).items() <= json.loads((scratch / "config.json").read_text()).items()
    for file in filter(os.path.isfile, export.rglob("*")):
        twin = scratch / file.relative_to(export)
        assert twin.read_bytes() == file.read_bytes()
        assert twin.is_symlink() or twin.suffix == ".py"

    environment = {name: value for name, value in {**os.environ, **server.variables}.items() if value is not None}
    with subprocess.Popen(server.arguments, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("serving")).split()[-1]
            asked = {"prompt": [server.vocabulary - 1], "max_tokens": 3, "extra_body": {"ignore_eos": True}}
            reply = openai.OpenAI(base_url=url, api_key="none").completions.create(model="any", **asked)
        finally:
            process.terminate()
    assert reply.usage.completion_tokens == 3
