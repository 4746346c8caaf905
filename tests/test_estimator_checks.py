"""scikit-learn's own checks. They pass 2-D arrays, which an adapter turns into sequences."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from lightning_rvsml.estimators import RVSMLClassifier

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning_rvsml")


class RowsAsSequences(RVSMLClassifier):
    """Each row is a sequence of one frame. Labels reach the classifier as they come."""

    def _rows(self, X, *, reset=False):
        if not reset:
            check_is_fitted(self)
        if isinstance(X, np.ndarray) and X.ndim == 3:  # one method calls another
            return X
        return validate_data(self, X, reset=reset, dtype=[np.float64, np.float32])[:, None]

    def fit(self, X, y):
        return super().fit(self._rows(X, reset=True), y)

    def _queries(self, X):
        return super()._queries(self._rows(X))

    def score(self, X, y):
        return super().score(self._rows(X), y)

    def transform(self, X):
        return np.concatenate(super().transform(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = True, False
        return tags


EXPECTED_FAILURES = {
    "check_supervised_y_2d": "A column of labels is accepted without a DataConversionWarning.",
}


@parametrize_with_checks(
    [RowsAsSequences("linear", channels_first=False)],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learns_check(estimator, check):
    check(estimator)
