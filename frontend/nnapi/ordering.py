"""Puts operations in running order. The NDK takes them in any."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

from armlet.base.errors import ModelError
from armlet.frontend.nnapi.document import StoredOperation
from armlet.frontend.nnapi.places import describe_operation


def in_running_order(operations: Sequence[StoredOperation]) -> tuple[StoredOperation, ...]:
    """An order that already works is kept, so that messages number them as the caller did."""
    writers = {index: k for k, operation in enumerate(operations) for index in operation.outputs}
    needs = {k: [writers[i] for i in x.inputs if i in writers] for k, x in enumerate(operations)}
    if all(earlier < k for k in needs for earlier in needs[k]):
        return tuple(operations)
    try:
        return tuple(operations[k] for k in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        writer, reader = error.args[1][:2]
        operand = next(x for x in operations[reader].inputs if writers.get(x) == writer)
        place = describe_operation(None, reader, operations[reader].type)
        raise ModelError(f"{place}: it reads operand {operand}, which needs its result") from None
