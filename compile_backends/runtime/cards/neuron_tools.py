"""Makes the Neuron SDK's programs findable."""

import os
import sys
from pathlib import Path

_TOOLS = "/opt/aws/neuron/bin"


def find_programs() -> None:
    """Puts this interpreter's folder on the PATH.

    The SDK starts programs by name, and its environment is not active.
    """
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), _TOOLS])
