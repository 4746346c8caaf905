"""Public datasets: each DataModule, and beside it the parser of its files."""
