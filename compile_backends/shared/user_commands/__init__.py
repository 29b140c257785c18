"""Commands, files and knobs that the user defines in the study file."""
