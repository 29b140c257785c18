"""The `llama-cpp` backend: llama.cpp's server, on a GGUF file that it quantizes."""
