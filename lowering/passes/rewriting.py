"""Small helpers that passes share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.movement import Reshape


def producers(graph: Graph) -> dict[Tensor, Node]:
    return {tensor: node for node in graph.nodes for tensor in node.outputs}


def consumers(graph: Graph) -> defaultdict[Tensor, set[Node]]:
    readers = defaultdict(set)
    for node in graph.nodes:
        for tensor in node.inputs:
            readers[tensor].add(node)
    return readers


def rewrite(graph: Graph, rule: Callable[[Node], Iterable[Node] | None]) -> Graph:
    """Replace each node for which `rule` returns others. They must give the same tensors."""
    return replace(graph, nodes=[new for node in graph.nodes for new in rule(node) or [node]])


def same_bytes(name: str, source: Tensor, result: Tensor) -> Node:
    """A node that gives `result` the bytes of `source`."""
    return Node(name, Reshape(result.type.shape), [source], [result])
