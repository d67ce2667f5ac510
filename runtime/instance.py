"""What every device offers once it has loaded a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np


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
