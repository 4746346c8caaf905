"""Distances between sequences of the form <T, D>: a plan T applied to squared frame distances D."""
