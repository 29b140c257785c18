"""Keeps keys and users' prompts out of what is shown, stored or shared."""
