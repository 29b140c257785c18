import shutil
import sys

from tests.compile_backends.cases import WORKLOAD, Case
from tests.support.served import QUEUEING_SERVER


def case(folder, model, monkeypatch):
    shutil.copy(QUEUEING_SERVER, folder / "serve.py")
    backend = {
        "name": "server",
        "compile": ["sh", "-c", 'echo "--slots=$0" > "$1/options"', "{slots}", "{artifact}"],
        "serve": [sys.executable, "serve.py", "--port", "{port}", "@{artifact}/options"],
    }
    return Case(
        # A served run shortens its loads to fit its timeout.
        {"backend": backend, "workload": WORKLOAD, "space": {"slots": [1, 2]}, "timeouts": {"run": "8s"}},
        other_build={"slots": 2},
        bench=(),
        scored=False,
        portable=False,
        without_toolchain={"compile": ["absent-compiler", "{slots}", "{artifact}"]},
    )
