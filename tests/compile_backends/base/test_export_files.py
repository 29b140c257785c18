import json

from compile_backends.base.deployment import Container
from compile_backends.base.export_files import SERVE_COMMAND, ServedModel
from compile_backends.runtime.serving.engine import Capacity
from search_spaces.model.source import ModelSource


def test_a_model_without_a_kv_cache_can_be_served(tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"pad_token_id": 1}))
    config = {"model_type": "mamba", "vocab_size": 300, "eos_token_id": 0}
    model = ModelSource(str(tmp_path), config, files=["generation_config.json"])
    (output := tmp_path / "out").mkdir()
    served = ServedModel(model, "engine", [], {}, Capacity(2, 64), {})
    deployment = served.export(output, {"numpy": "1.26.4"}, Container(SERVE_COMMAND))
    sizes = {"batch_size": 2, "max_context": 64, "max_positions": 64, "vocabulary": 300}
    assert deployment.settings["serving"] == sizes | {"stop_tokens": [0]}
    assert [line for line in deployment.requirements if "numpy" in line] == ["numpy==1.26.4"]
