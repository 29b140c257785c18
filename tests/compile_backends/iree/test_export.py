"""An IREE export, run as its users run it."""

import contextlib
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from compile_backends.iree import compiled_for
from compile_backends.iree.runtime import devices as iree_devices
from compile_backends.iree.runtime.devices import check_hardware
from compile_backends.iree.targets import target_flags
from tests.support.checkpoints import write_checkpoint
from tests.support.iree import backend_for
from tests.support.manifests import container_of, valid_manifest
from tests.support.one_trial import LocalStudy

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # what the client says of /v1/completions
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }}|{% endfor %}"
KNOBS = {"dtype": "fp32", "weight_layout": "panels", "tile_rows": 2, "batch_size": 3, "allocator": "caching"}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    model = write_checkpoint((folder := tmp_path_factory.mktemp("export")) / "model")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    workload = {"input_tokens": 24, "output_tokens": 40}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNER_HOME", str(folder / "home"))
        patch.setenv("TUNER_LOCKS", str(folder))
        patch.setenv("TUNER_INTERFERENCE_LIMIT", "100%")  # other tests run beside this one
        patch.delenv("TUNER_STORAGE", raising=False)
        limits = {"memory": "300MiB"}
        study = LocalStudy(folder, model=str(model), workload=workload, limits=limits, space=KNOBS, baseline=KNOBS)
        return study.deploy(study.trial(), folder / "out")


def command(export, *arguments):
    return [sys.executable, "-E", export / "run.py", *arguments]


@contextlib.contextmanager
def serving(export):
    with subprocess.Popen(command(export, "serve", "--port", "0"), stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            yield openai.OpenAI(base_url=url, api_key="none", max_retries=0)
        finally:
            server.terminate()
        assert (server.stderr.read(), server.wait()) == ("", 0)  # IREE crashes if a buffer outlives its allocator


def test_a_reply_does_not_depend_on_what_else_is_in_the_batch(export):
    prompts = ["Hello, you", "é", "a prompt that is longer than any that the trial ran", "0123456789" * 2]
    requests = [
        {"prompt": prompt, "max_tokens": 5 + 2 * n, **sampling}
        for n, prompt in enumerate(prompts)
        for sampling in ({"temperature": 0}, {"temperature": 1.5, "top_p": 0.9, "seed": n})
    ]
    with serving(export) as client, ThreadPoolExecutor(len(requests)) as pool:

        def text(request):
            return client.completions.create(model="tiny", **request).choices[0].text

        alone = list(map(text, requests))
        assert list(pool.map(text, requests * 3)) == alone * 3
        assert len(set(alone)) == len(requests)

        chat = {"model": "tiny", "messages": [{"role": "user", "content": "hi"}], "temperature": 0}
        whole = client.chat.completions.create(**chat)
        assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (8, 192)  # the whole cache
        assert whole.choices[0].message.content == text({"prompt": "user:hi|", "temperature": 0, "max_tokens": 184})
        with client.chat.completions.stream(**chat) as stream:
            deltas = [event.delta for event in stream if event.type == "content.delta"]
            assert stream.current_completion_snapshot.choices[0].message.role == "assistant"
        assert "".join(deltas) == whole.choices[0].message.content
    generated = subprocess.check_output(command(export, "generate", prompts[0], "--max-tokens", "5"))
    assert generated.decode() == alone[0] + "\n"


def test_the_container_has_the_limit_the_cores_and_pinned_versions(export):
    resources = container_of(valid_manifest(export)["Deployment"])["resources"]
    cores = json.loads((export / "config.json").read_text())["config"]["num_cores"]
    assert resources == {"requests": {"cpu": str(cores), "memory": "300Mi"}, "limits": {"memory": "300Mi"}}
    assert (export / "Dockerfile").read_text().startswith("FROM python:{}.{}.{}-slim\n".format(*sys.version_info))
    assert all("==" in line for line in (export / "requirements.txt").read_text().split())


def test_it_states_its_shorter_context_and_keeps_salted_prefixes_apart(export):
    with serving(export) as client:
        (card,) = client.models.list()
        prompts = [{"prompt": "x" * 100, "max_tokens": 1, "extra_body": {"cache_salt": salt}} for salt in "aba"]
        usages = [client.completions.create(model="m", **asked).usage for asked in prompts]
    assert f"{card.max_model_len} tokens of the model's 512" in (export / "README.md").read_text()
    assert [usage.prompt_tokens_details.cached_tokens > 0 for usage in usages] == [False, False, True]


def flip_a_bit(file):
    (content := bytearray(file.read_bytes()))[-100] ^= 1
    file.write_bytes(content)


def ask_for_more(file):
    (config := json.loads(file.read_text()))["compiled_for"]["features"].append("avx4096")
    file.write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("name", "harm", "reason"),
    [
        ("weights.irpa", flip_a_bit, "weights.irpa is damaged"),
        ("model.vmfb", lambda file: file.unlink(), "model.vmfb cannot be read"),
        ("config.json", lambda file: file.write_text("{"), "config.json is damaged"),
        ("config.json", ask_for_more, "this CPU lacks: avx4096"),
    ],
)
def test_it_refuses_to_start_and_says_why(export, tmp_path, name, harm, reason):
    harm(shutil.copytree(export, tmp_path / "copy") / name)
    (tmp_path / "copy" / "kubernetes.yaml").write_text("# edited, which is no damage")
    done = subprocess.run(
        command(tmp_path / "copy", "serve", "--port", "0"), capture_output=True, check=False, timeout=60
    )
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 1
    assert reason in line
    assert "kubernetes" not in line


def needs(model, device, folder, *flags):
    subject = backend_for(model, device=device).subject
    own = [flag for flag in target_flags(subject.device, 1) if not (flags and flag.endswith("=host"))]
    compiled_for.record(subject, [*own, *flags], folder)
    return compiled_for.recorded(folder)


def test_a_module_needs_what_it_was_compiled_for_not_what_the_host_had(tiny_llama, tmp_path, monkeypatch):
    triple = "--iree-llvmcpu-target-triple=x86_64-linux-gnu"
    older, newer = (needs(tiny_llama, "cpu", tmp_path, triple, f"--iree-llvmcpu-target-cpu=x86-64-v{n}") for n in "34")
    assert {"avx2", "fma"} <= set(older["features"])
    monkeypatch.setattr(iree_devices, "cpu_flags", lambda: older["features"])
    monkeypatch.setattr(iree_devices.platform, "machine", lambda: "x86_64")
    check_hardware(older, "local-task", 1)
    with pytest.raises(SystemExit, match=r"lacks: .*avx512f"):
        check_hardware(newer, "local-task", 1)
    with pytest.raises(SystemExit, match="compiled for aarch64, and this CPU is x86_64"):
        check_hardware(older | {"architecture": "aarch64"}, "local-task", 1)


@pytest.mark.parametrize(
    ("device", "driver", "fitting", "other"),
    [("mi300x", "hip", "gfx942", "gfx90a"), ("h100", "cuda", "sm_100", "sm_75")],
)
def test_other_gpus_or_too_few_are_refused(tiny_llama, tmp_path, monkeypatch, device, driver, fitting, other):
    wanted = needs(tiny_llama, device, tmp_path)
    monkeypatch.setattr(iree_devices, "attached", lambda _: (2, ""))
    monkeypatch.setattr(iree_devices, f"_{driver}_architecture", [fitting, other].__getitem__)
    check_hardware(wanted, driver, 1)
    for devices, reason in ((2, f"GPU 1 is {other}"), (4, "finds 2")):
        with pytest.raises(SystemExit, match=reason):
            check_hardware(wanted, driver, devices)
