"""`resume --update`: a stored study under a changed definition."""
