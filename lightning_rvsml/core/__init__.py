"""Ragged data, labels, splits, errors and the other small parts that every layer uses."""
