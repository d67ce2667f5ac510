"""What an instruction set's routines offer the templates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from armlet.lowering.kernels.mcu.assembly import Routine
from armlet.lowering.kernels.mcu.filters import Filters
from armlet.lowering.kernels.mcu.lines import Line
from armlet.lowering.targets import Target


def declines_core(target: Target) -> str | None:
    return None if "dsp" in target.features else "the core has no DSP extension"


class Written(NamedTuple):
    routine: Routine
    """It takes a line's first window, the constants, and the line's first output."""
    constants: np.ndarray


class Routines(ABC):
    """Of one layer. Cycles are estimates, good enough to choose between ways to cut it."""

    method: str
    unroll: ClassVar[int]
    """The steps of a convolution to write out, where flash is not short."""
    copy_unit: ClassVar[int]
    """For `copy_routine`."""
    depthwise_block: ClassVar[int]
    """The channels that a depthwise convolution loads at once."""

    def __init__(self, filters: Filters) -> None:
        self.filters = filters

    @property
    def longest_line(self) -> int | None:
        return None

    def declines(self) -> str | None:
        return None

    @abstractmethod
    def convolution(self, line: Line, unroll: int) -> Written: ...

    @abstractmethod
    def convolution_cycles(self, line: Line) -> float: ...

    def depthwise(self, line: Line, unroll: int) -> Written:
        raise AssertionError("the template declines a core without the DSP extension")
