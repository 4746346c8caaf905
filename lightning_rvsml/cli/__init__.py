"""The `rvsml` command."""

from lightning_rvsml.cli.entry import main

__all__ = ["main"]
