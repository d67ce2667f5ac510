"""What every family of kernels provides, for the CPU or the GPU."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import ClassVar, Generic, Self, TypeVar

from armlet.base.frozen import Frozen
from armlet.ir.graph import Node
from armlet.lowering.groups import Group, Kernel
from armlet.lowering.targets import Target


class Knobs(Frozen):
    """Choices that change a kernel's speed and never its integer results."""


Setting = int | bool | str
Space = Mapping[str, Sequence[Setting]]
"""For each knob that is worth tuning, the values to try. The default is among them."""

K = TypeVar("K", bound=Knobs)


class Template(ABC, Generic[K]):
    """A family of kernels. Given a group, a target and knobs, it writes one of them.

    A kernel reads and writes its tensors exactly. `node.types` say what a layer computes, and
    `tensor.type` how a tensor is stored: any float32 tensor but a constant may be stored as halves.
    """

    name: ClassVar[str]
    takes_epilogue: ClassVar[bool] = False
    """Whether it goes on to compute a group's other layers, and honours its placement."""
    packing_knobs: ClassVar[tuple[str, ...]] = ()
    """Those that change how the weights are stored. The cores of one library agree on them."""

    def __init__(self, group: Group, target: Target) -> None:
        self.group, self.node, self.target = group, group.head, target
        self.stores_halves = target.precision == "fp16"

    @classmethod
    def declines(cls, node: Node, target: Target) -> str | None:
        """Why the template cannot compute a layer of its family, or None if it can."""
        return None

    @cached_property
    def leader(self) -> Self | None:
        """That whose form the weights take. See `Group.leader`."""
        return type(self)(self.group.leader, self.target) if self.group.leader else None

    @abstractmethod
    def default_knobs(self) -> K: ...

    def space(self) -> Space:
        return {}

    def takes(self, name: str, value: Setting) -> bool:
        """Whether a record may give a knob this value. It may be from before the rules changed."""
        return value in self.space().get(name, ())

    def rejects(self, knobs: K) -> str | None:
        """Why these values of the space do not go together, or None if they do. It is quick."""
        return None

    @abstractmethod
    def build(self, knobs: K) -> Kernel: ...

    def method(self, knobs: K) -> str | None:
        """The instruction at the kernel's heart, where the template has several."""
        return None

    def describe(self, knobs: K) -> str:
        settings = (f"{name}={value}" for name, value in asdict(knobs).items())
        return " ".join(filter(None, [self.name, self.method(knobs), *settings]))
