"""Whether a config still computes what the model does. A new check is a `QualityCheck`, listed in `gate.py`."""
