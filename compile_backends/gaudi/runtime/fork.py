"""Prints whether this interpreter has Intel's fork of PyTorch. Lazy mode and HPU graphs exist only in the fork."""

import json
import os

if __name__ == "__main__":
    os.environ["PT_HPU_LAZY_MODE"] = "0"  # in lazy mode, the import itself fails on stock PyTorch
    import habana_frameworks.torch as bridge

    print(json.dumps(bool(getattr(bridge, "is_torch_fork", True))))  # bridges without this flag run only on the fork
