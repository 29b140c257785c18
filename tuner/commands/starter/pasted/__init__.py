"""Reads the commands in what a user pastes: a shell line or script, a compose file, a manifest. Nothing is run."""
