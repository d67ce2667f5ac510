"""How large a loop's state may grow: as large as the output that it reaches."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from armlet.base.errors import OptionError
from armlet.base.tensors import Shape
from armlet.frontend.nnapi.document import Document, StoredOperation, Subgraph
from armlet.frontend.request import Request


@dataclass(frozen=True)
class Capacities:
    document: Document
    given: Mapping[int, Shape]
    """The caller's shapes for outputs of the model, by operand."""

    def of(
        self, graph: Subgraph, loop: StoredOperation, position: int, rank: int, axis: int
    ) -> int | None:
        """For an axis of the state at `position`, if anything says."""
        for shapes in self._candidates(graph, loop, position):
            if sizes := [shape[axis] for shape in shapes if len(shape) == rank and shape[axis]]:
                return max(sizes)
        return None

    def _candidates(
        self, graph: Subgraph, loop: StoredOperation, position: int
    ) -> Iterator[list[Shape]]:
        """The nearest evidence first."""
        main, own = self.document.main, loop.outputs[position : position + 1]
        reached = _reached(main, own or loop.outputs) if graph is main else main.outputs
        yield [self.given[index] for index in reached if index in self.given]
        yield [graph.operands[index].dims for index in own]
        yield [main.operands[index].dims for index in reached]


def take_capacities(
    request: Request, outputs: Mapping[str, int]
) -> tuple[Request, dict[int, Shape]]:
    """The request without the shapes that it gives for outputs, and those shapes by operand."""
    if not isinstance(request.shapes, Mapping):
        return request, {}
    given = {
        index: _sizes(name, request.shapes[name])
        for name, index in outputs.items()
        if name in request.shapes
    }
    rest = {key: shape for key, shape in request.shapes.items() if key not in outputs}
    return replace(request, shapes=rest), given


def _sizes(name: str, given: Sequence[int]) -> Shape:
    with contextlib.suppress(TypeError):
        shape = tuple(map(operator.index, given))
        if min(shape, default=0) > 0:
            return shape
    raise OptionError(f"the shape of {name!r} must be positive integers, not {given!r}")


def _reached(graph: Subgraph, sources: Sequence[int]) -> Sequence[int]:
    """The graph's outputs that depend on these operands."""
    downstream = set(sources)
    for operation in graph.operations:
        if not downstream.isdisjoint(operation.inputs):
            downstream.update(operation.outputs)
    return [index for index in graph.outputs if index in downstream]
