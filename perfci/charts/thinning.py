"""Choose the few points that show a long series truthfully."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def extremes(xs: ArrayLike, values: ArrayLike, buckets: int) -> NDArray[np.intp]:
    """The indices, in order, of both ends and of the least and greatest value of each bucket.

    `xs` ascend. No spike or step is averaged away, and every point shown is a real one.
    """
    x, y = np.asarray(xs, dtype=float), np.asarray(values, dtype=float)
    if len(x) <= 2 * buckets:
        return np.arange(len(x))
    bucket = np.searchsorted(np.linspace(x[0], x[-1], buckets + 1)[1:-1], x, side="right")
    by_value = np.lexsort((y, bucket))
    firsts = np.flatnonzero(np.diff(bucket, prepend=-1))
    lasts = np.append(firsts[1:], len(x)) - 1
    return np.unique(np.concatenate([by_value[firsts], by_value[lasts], [0, len(x) - 1]]))
