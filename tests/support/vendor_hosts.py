"""Interpreters that have the neuron or the qaic stand-in, on a host that a test describes."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
from safetensors.numpy import save_file

from tests.support.checkpoints import write_checkpoint
from tests.support.estimates import CONFIGS
from tests.support.one_trial import LocalStudy
from tuner.measure import full_batches

STAND_INS = Path(__file__).parents[1] / "stand_ins"
_NEURON_SDK = ("neuronx_cc", "neuronx_distributed", "torch_neuronx", "libneuronxla")
_SOC = """QID {qid}
\tStatus:{status}
\tPCI Address:0000:{qid:02}:00.0
\tBoard serial:{board}
\tDram Total:{total} KB
\tDram Free:{free} KB
\tNsp Total:{cores}
\tNetworks Active:{active}
"""


class Host:
    def __init__(self, folder, name, packages, description, paths=()):
        self.folder = Path(folder)
        for package, version in packages.items():
            (information := self.folder / f"{package}-0.dist-info").mkdir(parents=True, exist_ok=True)
            (information / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
        (self.folder / "host.json").write_text(json.dumps(description))
        path = ":".join(map(str, [self.folder, *(STAND_INS / part for part in (name, "arithmetic", *paths))]))
        variables = {"STAND_IN_FOLDER": self.folder, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": 1}
        assignments = " ".join(f"{key}={shlex.quote(str(value))}" for key, value in variables.items())
        python = self.folder / "python"
        python.write_text(f'#!/bin/sh\n{assignments} PATH="{STAND_INS}/{name}/bin:$PATH" exec {sys.executable} "$@"\n')
        python.chmod(0o755)
        self.backend = {"name": name, "python": str(python)}

    def events(self, kind):
        lines = file.read_text().splitlines() if (file := self.folder / "events.jsonl").exists() else []
        return [event for event in map(json.loads, lines) if event["event"] == kind]


def neuron_host(folder, chips=1, instance="inf2", release="0.4.5", real_torch=False, **faults):
    description = {"chips": chips, "instance": instance, "cores_per_chip": 4 if instance == "trn2" else 2, **faults}
    packages = {"optimum_neuron": release} | dict.fromkeys(_NEURON_SDK, "2.0")
    host = Host(folder, "neuron", packages, description, () if real_torch else ["neuron_torch"])
    listing = [{"neuron_device": chip, "nc_count": description["cores_per_chip"]} for chip in range(chips)]
    (host.folder / "neuron-ls.json").write_text(json.dumps(listing))
    return host


def qaic_host(folder, socs=({},), build="0.0", hardware="ai100", release="1.22.0", for_transformers_4=False):
    """A host with Standard cards. Each item of `socs` says how one card differs from an idle one."""
    description = {"cores": 14, "dram_kb": 15 << 20, "hardware": hardware, "for_transformers_4": for_transformers_4}
    host = Host(folder, "qaic", {"QEfficient": release, "onnx": "1.18.0"}, description)
    idle = {"status": "Ready", "total": 15 << 20, "free": (15 << 20) - 251_164, "cores": 14, "active": 0}
    listing = "".join(_SOC.format(**{"qid": n, "board": n, **idle, **soc}) for n, soc in enumerate(socs))
    (host.folder / "qaic-util.txt").write_text(listing)
    manifest = f"<apps><ci_build><base_version>1.22</base_version><build_id>{build}</build_id></ci_build></apps>"
    (host.folder / "apps.xml").write_text(manifest)
    return host


def hollow_7b(folder):
    """Writes a checkpoint with the config of Llama-2-7B and Amber, a tokenizer, and almost no weights."""
    write_checkpoint(folder)
    (folder / "config.json").write_text(json.dumps(CONFIGS["llama-2-7b"]))
    save_file({"nothing": np.zeros(1, np.float32)}, folder / "model.safetensors")
    return folder


class BriefStudy(LocalStudy):
    """A study whose trials measure only the minimum of two rounds."""

    def trial(self, changes=None):
        whole = full_batches.batch_request
        with mock.patch.object(full_batches, "batch_request", lambda *a: replace(whole(*a), enough_seconds=0)):
            return super().trial(changes)
