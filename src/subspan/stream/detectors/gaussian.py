"""The Mahalanobis distance from the bulk of the rows."""

import numpy as np

from subspan.stream.detectors.detector import Numbers, Verdict
from subspan.stream.detectors.reservoir import Sampled
from subspan.stream.encode import Rows, TableEncoder

MOST_COLUMNS = 256
"""A fit takes the cube of their number."""
_BULK = 0.8  # of the sample
_RIDGE = 0.05


class Gaussian(Sampled):
    """Fits the most central rows alone.

    So it finds a cluster of anomalies, whose rows are each other's neighbours. It also finds a row
    whose numbers are usual one by one, but not together.
    """

    weight = 0.25
    resolution = 0.3

    def __init__(self, encoder: TableEncoder, seed: int) -> None:
        super().__init__(encoder, seed)
        self.parts = len(encoder.numbers)
        self._mean = np.zeros(self.parts, np.float32)
        self._whitening = np.eye(self.parts, dtype=np.float32)

    def fit(self, sample: Numbers, random: np.random.Generator) -> None:
        # These are the concentration steps of Rousseeuw and Van Driessen (1999).
        gaps = sample
        for _ in range(3):
            distances = np.einsum("ij,ij->i", gaps, gaps)
            bulk = sample[distances <= np.sort(distances)[int(_BULK * (len(sample) - 1))]]
            self._mean = bulk.mean(0)
            centred = (bulk - self._mean).astype(np.float64)
            covariance = centred.T @ centred / len(bulk) + _RIDGE * np.eye(self.parts)
            self._whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)
            gaps = (sample - self._mean) @ self._whitening

    def score(self, rows: Rows) -> Verdict:
        centred = self.scaled(rows) - self._mean
        gaps = centred @ self._whitening
        # Each column's part of the squared distance.
        blame = centred * (gaps @ self._whitening.T)
        return Verdict(np.sqrt(np.einsum("ij,ij->i", gaps, gaps)), blame)
