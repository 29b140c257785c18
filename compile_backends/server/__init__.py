"""The `server` backend: any program that speaks the OpenAI API."""
