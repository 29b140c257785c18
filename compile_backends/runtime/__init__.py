"""Code that runs under a vendor's interpreter, and is copied into exports."""
