"""Lists a vendor's cards, under the interpreter that has its packages."""
