"""Where a probability becomes a decision, for metrics, reports, offsets and serving alike."""

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

THRESHOLD = 0.5  # unless a model says otherwise in gate-serving.yaml


@overload
def says_yes(p_yes: float, threshold: float) -> bool: ...
@overload
def says_yes(p_yes: NDArray[np.float64], threshold: float) -> NDArray[np.bool_]: ...
def says_yes(p_yes: Any, threshold: float) -> Any:
    """Turns P(yes), or an array of them, into the decision. The threshold itself is a no."""
    return p_yes > threshold


def softly_says_yes(log_odds: NDArray[np.float64], threshold: float, softness: float) -> NDArray[np.float64]:
    """Smooths `says_yes` into a curve from 0 to 1, for fitting. It tends to that step as `softness` falls."""
    return np.asarray(expit((log_odds - logit(threshold)) / softness))
