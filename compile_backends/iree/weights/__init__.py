"""From a checkpoint to a parameter archive: number formats, sharding and layout."""
