"""The environment variables that the server reads."""

API_KEY_VARIABLE = "TUNER_API_KEY"
NO_KEY_VARIABLE = "TUNER_ALLOW_NO_KEY"  # every backend's export reads it
