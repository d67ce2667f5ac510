"""What lowering hands to deployment: object code, constants, and the calls that run a model."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from armlet.lowering.targets import Target

ALIGNMENT = 64
"""Of the arena, the constants and each thread's scratch, and of what owns bytes in them."""

SLACK = 64
"""Readable bytes after the arena, the constants and each scratch, counted in their sizes.

A kernel may load a whole vector where it needs a part. The caller's buffers have no slack.
"""


class Region(enum.Enum):
    INPUT = "input"
    OUTPUT = "output"
    ARENA = "arena"
    CONSTANTS = "constants"


@dataclass(frozen=True)
class Address:
    region: Region
    offset: int = 0
    index: int = 0
    """Which of the model's inputs or outputs."""


@dataclass(frozen=True)
class Call:
    """void symbol(void *argument..., void *scratch, int32_t begin, int32_t end)

    The kernel does tasks `begin` to `end - 1`. Tasks are independent, so any split of the range
    over threads gives the same result; each thread passes its own scratch.
    """

    symbol: str
    arguments: tuple[Address, ...]
    tasks: int
    parallel: bool
    """Whether there is enough work to gain from a second thread."""
    layers: tuple[str, ...]
    """The model's names for the layers that the call computes."""
    kernel: str
    """The template and its knobs, for people."""


@dataclass(frozen=True)
class Check:
    """Ends the run with an error status if the int32 at `flag` is not zero."""

    flag: Address
    message: str


Step = Call | Check


@dataclass(frozen=True)
class Program:
    target: Target
    objects: tuple[bytes, ...]
    """Position-independent ELF objects that define the kernels."""
    constants: bytes
    steps: tuple[Step, ...]
    arena_bytes: int
    scratch_bytes: int
    """For each thread."""
