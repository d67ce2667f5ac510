"""How an int32 sum of products becomes a stored output."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armlet.frontend.layers.arithmetic import Arithmetic
from armlet.frontend.layers.fixed_point import Multiplier
from armlet.frontend.lazy_tvm import Expr

__all__ = ["Multiplier", "Rescaling", "Rounding"]


class Rounding(enum.Enum):
    TWICE = "twice"
    """gemmlowp's rule: a rounding high multiply, then a rounding shift."""
    ONCE = "once"
    """The product in float64, with ties away from zero."""


@dataclass(frozen=True)
class Rescaling:
    """clamp(round(sum * scale) + zero_point, minimum, maximum)"""

    scales: tuple[float, ...]
    """One, or one for each output channel."""
    rounding: Rounding
    zero_point: int
    minimum: int
    maximum: int

    @property
    def multipliers(self) -> tuple[Multiplier, ...]:
        return tuple(map(Multiplier.of, self.scales))

    def constants(self) -> list[np.ndarray]:
        """The arrays that `apply` needs an element of, if channels have their own scales."""
        if len(self.scales) == 1:
            return []
        if self.rounding is Rounding.ONCE:
            return [np.array(self.scales, np.float64)]
        multipliers = self.multipliers
        return [
            np.array([multiplier.mantissa for multiplier in multipliers], np.int32),
            np.array([multiplier.exponent for multiplier in multipliers], np.int32),
        ]

    def apply(
        self, math: Arithmetic, total: Expr, constants: Sequence[Expr], dtype: np.dtype
    ) -> Expr:
        if self.rounding is Rounding.ONCE:
            wide = math.cast(total, "float64")
            scale = constants[0] if constants else math.constant(self.scales[0], wide)
            steps = math.truncate(math.round_away(wide * scale), "int32")
        elif constants:
            steps = math.rescale_by(total, *constants)
        else:
            steps = math.rescale(total, self.multipliers[0])
        return math.narrow(steps, self.zero_point, self.minimum, self.maximum, dtype)
