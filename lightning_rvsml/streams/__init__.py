"""Finding events in continuous recordings."""
