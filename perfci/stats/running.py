"""Running medians and maxima. scipy.ndimage has both, at 10 MB in each process of the service."""

from typing import Literal, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Float = TypeVar("Float", bound=np.floating)
# How the values go on past each end, as in numpy.pad.
Ends = Literal["reflect", "symmetric"]


def running_median(values: NDArray[Float], width: int, ends: Ends) -> NDArray[Float]:
    """`width` is odd."""
    return np.sort(_windows(values, width, ends))[:, width // 2].copy()


def running_max(values: NDArray[Float], width: int) -> NDArray[Float]:
    """`width` is odd."""
    maxima: NDArray[Float] = _windows(values, width, "symmetric").max(axis=1)
    return maxima


def _windows(values: NDArray[Float], width: int, ends: Ends) -> NDArray[Float]:
    return sliding_window_view(np.pad(values, width // 2, ends), width)
