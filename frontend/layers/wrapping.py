"""Sums and products that wrap. TVM tells LLVM that none does, whether signed or unsigned."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from armlet.frontend.layers.arithmetic import PORTABLE, element_type
from armlet.frontend.lazy_tvm import Expr


def wrapped(operation: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """The low half of a result in twice the bits, which LLVM narrows to one instruction again."""
    dtype = np.dtype(element_type(a))
    wide = f"{'uint' if dtype.kind == 'u' else 'int'}{16 * dtype.itemsize}"
    return PORTABLE.cast(operation(PORTABLE.cast(a, wide), PORTABLE.cast(b, wide)), dtype)
