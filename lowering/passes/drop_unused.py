"""Removes the layers that no output depends on."""

from __future__ import annotations

from dataclasses import replace

from armlet.frontend.graph import Graph


def drop_unused(graph: Graph) -> Graph:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return replace(graph, nodes=kept[::-1])
