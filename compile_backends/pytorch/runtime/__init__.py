"""Code that runs under the `backend.python` interpreter, and in exports."""
