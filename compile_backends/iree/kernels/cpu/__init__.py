"""The operations of the decoder as vector code for CPUs."""
