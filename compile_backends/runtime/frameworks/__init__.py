"""Code that runs under a vendor's interpreter and in exports. Importing it needs only the standard library."""
