"""The operations of a decoder, as tensor algebra for any target and as vector code for CPUs."""
