"""Code shared by the backends that run a checkpoint through a third-party library."""
