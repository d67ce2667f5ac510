"""A graph under construction: the whole model, one branch, or the body of a loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from armlet.base.tensors import TensorType
from armlet.frontend.graph import Node, Tensor


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor that keeps its value from one run to the next."""

    name: str
    type: TensorType
    initial: np.ndarray = field(repr=False)


@dataclass(eq=False)
class Scope:
    outer: Scope | None = None
    repeats: bool = False
    """Whether it runs again on what it wrote, as a loop's body and the whole model do."""
    nodes: list[Node] = field(default_factory=list)
    entries: dict[Variable, Tensor] = field(default_factory=dict)
    """If it repeats, what stands for each variable's value as it begins."""
    written: dict[Variable, Tensor] = field(default_factory=dict)

    def read(self, variable: Variable) -> Tensor:
        if not variable.type.size:
            return Tensor(variable.name, variable.type, variable.initial)
        if variable in self.written:
            return self.written[variable]
        if self.outer and not self.repeats:
            return self.outer.read(variable)
        return self.entry(variable)

    def entry(self, variable: Variable) -> Tensor:
        if variable not in self.entries:
            self.entries[variable] = Tensor(variable.name, variable.type)
        return self.entries[variable]

    def merge(self) -> None:
        """Make what was added here part of the outer scope."""
        assert self.outer is not None and not self.repeats
        self.outer.nodes += self.nodes
        self.outer.written |= self.written

    def dependencies(
        self, results: Iterable[Tensor], fed_by: Mapping[Tensor, Tensor] | None = None
    ) -> tuple[list[Node], list[Tensor]]:
        """The nodes that `results` need, and the tensors that must be given to those at run time.

        `fed_by` maps a tensor to the one that becomes it when the scope repeats.
        """
        producers = {tensor: node for node in self.nodes for tensor in node.outputs}
        live: set[Node] = set()
        given: dict[Tensor, None] = {}
        pending = list(results)
        while pending:
            tensor = pending.pop()
            if node := producers.get(tensor):
                if node not in live:
                    live.add(node)
                    pending += node.inputs
            elif tensor.value is None and tensor not in given:
                given[tensor] = None
                if fed_by and tensor in fed_by:
                    pending.append(fed_by[tensor])
        return [node for node in self.nodes if node in live], list(given)
