"""Finds the reshapes that need no kernel, because their result can share its input's bytes."""

from __future__ import annotations

from armlet.frontend.graph import Graph, Tensor
from armlet.frontend.layers.movement import Reshape


def alias_reshapes(graph: Graph) -> dict[Tensor, Tensor]:
    """Each such result, and the tensor that owns the bytes."""
    views: dict[Tensor, Tensor] = {}
    outputs = set(graph.outputs)
    placed = {*graph.inputs, *outputs}
    for node in graph.nodes:
        if not isinstance(node.layer, Reshape):
            continue
        owner = views.get(node.inputs[0], node.inputs[0])
        if node.output in outputs:
            # The owner moves into the caller's buffer, unless it has a place already.
            if owner in placed or owner.value is not None:
                continue
            placed.add(owner)
        views[node.output] = owner
    return views
