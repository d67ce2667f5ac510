"""Has lookups read a table in the form that a matrix product stores it in, or else in nibbles.

It looks at all entries at once: a prefill has the embedding, and only a step has its tied twin.
"""

from __future__ import annotations

from collections.abc import Sequence

from armlet.ir.compression import LARGE_MATRIX
from armlet.ir.layers.movement.gather import Gather
from armlet.lowering.backend import Backend
from armlet.lowering.fused_layers import GatherPanels
from armlet.lowering.memory.layout import digest
from armlet.lowering.panels import VECTORS, Panels, fits_nibbles
from armlet.lowering.plan import Plan


def pack_tables(plans: Sequence[Plan], backend: Backend) -> None:
    """Only the lookups' layers change, in place."""
    groups = [group for plan in plans for group in plan.kernel_groups()]
    lookups = [
        node
        for node in (group.head for group in groups if GatherPanels in backend.templates)
        if node.layer == Gather() and node.inputs[0].value is not None
        if len(node.inputs[0].type.shape) == 2 and node.output.type.size
    ]
    shapes = {node.inputs[0].type.shape for node in lookups}
    forms = {
        (tensor.type.shape, tensor.type.dtype, digest(tensor.constant)): form
        for group in groups
        if any(tensor.type.shape in shapes for tensor in group.head.inputs[1:2])
        for tensor, form in backend.stored_forms(group).items()
    }
    for node in lookups:
        table = node.inputs[0].constant
        form = forms.get((table.shape, table.dtype, digest(table))) if forms else None
        if form is None and table.size >= LARGE_MATRIX and fits_nibbles(table):
            form = Panels.of_weights(table, width=VECTORS)
        if form:
            node.layer = GatherPanels(panels=form)
