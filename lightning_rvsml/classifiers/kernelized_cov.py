"""Kernelized covariance with an SVM (Cavazza, Zunino, San Biagio and Murino, ICPR 2016)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lightning_rvsml.classifiers.base import Classifier
from lightning_rvsml.core.errors import InputError, check_number, require
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.virtual.base import Targets

_RIDGE = 1e-6
_LARGEST_EXPONENT = 100.0  # keeps the covariance finite
_FEWEST_FEATURES = 4  # for `normalize_each` by default; with fewer, the mean is much of a frame
_MOST_VALUES = 2**29  # in the descriptors, and in the kernel matrix


class KernelizedCOV(Classifier):
    """Describes a sequence by the logarithm of the covariance of exp(x / s^2) over time.

    One SVM for each class, against the rest, has a Gaussian kernel on those descriptors.

    Args:
        rvsml: A model whose encoding replaces the raw frames. Unless it is fitted, it is fitted
            first, on the same data.
        rvsml_epochs: How long that takes. By default the model chooses.
        l2_normalize: Scale each raw or encoded frame to length 1.
        normalize: Then "none", "center", "rescale" or "standardize".
        normalize_each: Then subtract each frame's mean over its features, and scale each feature to
            length 1 over its sequence, as the method's authors do. By default it does so
            for four or more features.
        bandwidth: s, as a multiple of the mean of sqrt|x| in the sequence.
        gamma: The Gaussian kernel's rate, over the mean squared distance between descriptors.
        penalty: The SVM's C: the weight of training errors.
        keep_gallery: Store the training sequences in checkpoints. Predicting does not need them.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    refits = True

    def __init__(
        self,
        *,
        rvsml: SequenceModel | None = None,
        rvsml_epochs: int | None = None,
        l2_normalize: bool = False,
        normalize: Normalization = "standardize",
        normalize_each: bool | None = None,
        bandwidth: float = 16.0,
        gamma: float = 0.3,
        penalty: float = 100.0,
        keep_gallery: bool = True,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            _CovarianceSVM(bandwidth),
            rvsml=rvsml,
            rvsml_epochs=rvsml_epochs,
            l2_normalize=l2_normalize,
            normalize=normalize,
            keep_gallery=keep_gallery,
            class_weight=class_weight,
            front=front,
        )
        for name, value in (("bandwidth", bandwidth), ("gamma", gamma), ("penalty", penalty)):
            check_number(name, value)
        self.bandwidth, self.gamma, self.penalty = bandwidth, gamma, penalty
        self.normalize_each = normalize_each
        self._without_gradients()
        self._record_settings()

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        encoder, features = self._svm, self.embedder.normalize(data.split[0].sequences).features
        if self.normalize_each and features < 2:
            raise InputError(
                "normalize_each subtracts each frame's mean, which leaves nothing of a single "
                "feature. Turn it off."
            )
        encoder.normalize_each = (
            features >= _FEWEST_FEATURES if self.normalize_each is None else self.normalize_each
        )
        train = data.split
        if len(train) * max(len(train), features * (features + 1) // 2) > _MOST_VALUES:
            raise InputError(
                f"KernelizedCOV cannot hold {len(train):,} sequences of {features:,} features: "
                f"its limit is {_MOST_VALUES:,} values. Use fewer of either, or IndRNN."
            )
        batches = (self.embedder.normalize(batch.sequences) for batch in train.batches())
        encoder.fit(batches, train.labels, self.gamma, self.penalty)

    @property
    def _svm(self) -> "_CovarianceSVM":
        assert isinstance(self.embedder.encoder, _CovarianceSVM)
        return self.embedder.encoder

    def _fitted(self) -> Fitted:
        return replace(super()._fitted(), own={"normalize_each": self._svm.normalize_each})

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        super()._restore(fitted, state_dict, prefix)
        stored, given = fitted.own["normalize_each"], self.normalize_each
        self._svm.normalize_each = stored if given is None else given


class _CovarianceSVM(Encoder):
    gives_scores = keeps_precision = True
    descriptors: Tensor
    coefficients: Tensor
    intercepts: Tensor
    rate: Tensor

    def __init__(self, bandwidth: float) -> None:
        super().__init__()
        self.bandwidth, self.normalize_each = bandwidth, False

    def build(self, features: int, dimension: int) -> None:
        self.classes = dimension
        for name in ("descriptors", "coefficients", "intercepts", "rate"):
            self.register_buffer(name, torch.zeros(()))

    def fit(
        self, batches: Iterable[Sequences], labels: Tensor, gamma: float, penalty: float
    ) -> None:
        """Learn from batches of normalised sequences, and their class indices."""
        svm = require("sklearn.svm", extra="sklearn").SVC(C=penalty, kernel="precomputed")
        self.descriptors = torch.cat([self._describe(batch) for batch in batches]).to(self.rate)
        spread = 2 * self.descriptors.var(0, correction=0).sum()
        self.rate = gamma / spread.where(spread > 0, 1.0)
        kernel = self._kernel(self.descriptors).numpy()
        coefficients, intercepts = torch.zeros(len(labels), self.classes).double(), []
        for label, column in enumerate(coefficients.T):
            svm.fit(kernel, (labels == label).numpy())
            column[svm.support_] = torch.from_numpy(svm.dual_coef_[0])
            intercepts.append(svm.intercept_[0])
        self.coefficients = coefficients.to(self.rate)
        self.intercepts = torch.tensor(intercepts, dtype=torch.float64).to(self.rate)

    def forward(self, sequences: Sequences) -> Sequences:
        kernel = self._kernel(self._describe(sequences))
        scores = kernel @ self.coefficients.cpu().double() + self.intercepts.cpu()
        return Sequences.from_frames(scores.to(self.rate), [1] * len(sequences))

    def _kernel(self, descriptors: Tensor) -> Tensor:
        """Compute the Gaussian kernel with the training descriptors, on the CPU for float64."""
        distances = torch.cdist(descriptors.cpu().double(), self.descriptors.cpu().double())
        return (-self.rate.cpu() * distances**2).exp()

    def _describe(self, sequences: Sequences) -> Tensor:
        """Give upper triangles, weighted so that their distance is the Frobenius distance."""
        rows, columns = torch.triu_indices(*[sequences.features] * 2)
        triangles = [
            self._log_covariance(one.double())[rows, columns] for one in sequences.to("cpu")
        ]
        return torch.stack(triangles) * torch.where(rows == columns, 1.0, 2**0.5)

    def _log_covariance(self, frames: Tensor) -> Tensor:
        if self.normalize_each:
            frames = functional.normalize(frames - frames.mean(1, keepdim=True), dim=0)
        width = (self.bandwidth * frames.abs().sqrt().mean()).square().clamp_min(1e-300)
        mapped = (frames / width).clamp_max(_LARGEST_EXPONENT).exp()
        centered = (mapped - mapped.mean(0)) / max(len(frames) - 1, 1) ** 0.5
        _, deviations, axes = torch.linalg.svd(centered, full_matrices=False)
        # log(C + ridge I), less log(ridge) I, which no distance sees.
        return axes.T * (deviations.square() / _RIDGE).log1p() @ axes

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):  # sized by the training set
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args)
