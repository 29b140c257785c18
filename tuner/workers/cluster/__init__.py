"""Studies on an existing Ray cluster, whose nodes share no files."""
