"""The package's public names, in groups that are imported on first use."""
