"""`tuner check`: whether a study's winner is still as good as it was."""
