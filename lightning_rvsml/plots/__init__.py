"""Pictures of alignments and of what a model has learned.

Each function returns a matplotlib `Figure`, made without pyplot and so without a display. Save it
with `figure.savefig("name.png")`.
"""

from lightning_rvsml.plots.alignments import alignment
from lightning_rvsml.plots.confusion import confusion_matrix
from lightning_rvsml.plots.distances import class_distances
from lightning_rvsml.plots.stages import virtual_alignment

__all__ = ["alignment", "class_distances", "confusion_matrix", "virtual_alignment"]
