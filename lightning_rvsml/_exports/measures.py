"""The names that need only torch."""

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.barycenter import barycenter
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.exact_ot import ExactOT
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.measures.soft_dtw import SoftDTW
