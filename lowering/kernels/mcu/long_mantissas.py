"""Scales sums to 16 bits as float64 does, with integers alone.

A result has 65,536 steps, which no mantissa of 31 bits puts all in the right place. One of 63 bits
gives the exact product, and that differs from float64's only where it all but meets a tie.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

_TIES = np.arange(2**15) + 0.5
_NUDGES = 1, 2**9, 2**10
"""The least sends ties away from zero. The others follow float64 where it rounds up to a tie."""


def long_mantissas(scales: Sequence[float]) -> np.ndarray | None:
    """Rows of high words, low words and shifts, unless some scale has none that are exact.

    A result is sum * (high * 2^32 + low) >> 64, and then shifted right with ties rounded up.
    """
    found = list(map(_long_mantissa, scales))
    return None if None in found else np.array(found, np.int64).T


@functools.lru_cache(maxsize=1)
def _long_mantissa(scale: float) -> tuple[int, int, int] | None:
    fraction, exponent = math.frexp(scale)
    if not 1 <= (shift := -exponent - 1) <= 31:
        return None
    sums = np.rint(_TIES / scale)
    close = (np.abs(sums * scale - _TIES) <= 8 * np.spacing(_TIES)) & (sums < 2**31)
    wanted = (_TIES[close] - 0.5 + (sums[close] * scale >= _TIES[close])).astype(np.int64)
    exact = sums[close].astype(np.int64).astype(object)
    for mantissa in (int(fraction * 2**63) + nudge for nudge in _NUDGES):
        high = mantissa + 2**31 >> 32
        results = ((sign * exact * mantissa >> 63 + shift) + 1 >> 1 for sign in (1, -1))
        if high < 2**31 and np.array_equal(list(results), [wanted, -wanted]):
            return high, mantissa - (high << 32), shift
    return None
