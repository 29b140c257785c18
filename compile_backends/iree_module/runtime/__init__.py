"""Code that runs the module in trials and in exports. It needs only the IREE runtime, numpy and ml_dtypes."""
