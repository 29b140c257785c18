"""`python launch.py MODULE ARGUMENTS...` runs one of tuner's modules under any interpreter.

It makes only tuner's own packages importable. The current folder and the libraries installed beside tuner stay off the
import path, because a vendor's environment has its own versions of those libraries.
"""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this script's folder, whose modules could hide installed ones

    import importlib.util
    import runpy
    from pathlib import Path

    for package in ("search_spaces", "compile_backends", "tuner"):
        if not (file := Path(__file__).parents[2] / package / "__init__.py").exists():
            continue  # an export has only `compile_backends`
        spec = importlib.util.spec_from_file_location(package, file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[package])
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
