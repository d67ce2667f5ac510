"""What every device offers once it has loaded a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from armlet.base.tensors import Port


def trimmed(buffer: np.ndarray, port: Port, extent: int) -> np.ndarray:
    """What a run left at the start of an output's buffer, given the extent of its varying axis."""
    shape = [extent if axis == port.varying_axis else n for axis, n in enumerate(port.shape)]
    return buffer.reshape(-1)[: math.prod(shape)].reshape(shape).copy()


@dataclass(frozen=True)
class Settings:
    """The fields of a C session's options."""

    threads: int = 1
    loop_timeout_ns: int = 0


class Instance(Protocol):
    """One C session. Inputs come checked: dense, aligned, and of the right shape and type."""

    load_seconds: float
    threads: int
    emulated: bool

    def run(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        """The outputs, and the seconds that the model took."""

    def repeat(self, runs: int, seconds: float) -> list[float]:
        """Repeats the last run, at least once, until either limit is reached. Times each."""

    def reset(self) -> None: ...

    def close(self) -> None: ...
