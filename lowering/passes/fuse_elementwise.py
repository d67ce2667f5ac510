"""Groups elementwise layers with the layer that feeds them, so the value stays in registers."""

from __future__ import annotations

from collections.abc import Sequence

from armlet.ir.graph import Node, Tensor
from armlet.lowering.backend import Backend
from armlet.lowering.groups import Group, is_fusable
from armlet.lowering.passes.rewriting import consumers
from armlet.lowering.plan import Plan

_MOST_LAYERS = 12
"""In one group, which bounds its code and the registers it needs."""


def fuse_elementwise(plan: Plan, backend: Backend) -> Plan:
    """A group runs where its last layer stood, so every operand is ready."""
    graph = plan.graph
    readers, outputs = consumers(graph), set(graph.outputs)
    groups: dict[Tensor, Group] = {}

    def feeding(nodes: Sequence[Node]) -> list[Group]:
        """The groups whose result only these layers read, and at the size of theirs."""
        return [
            groups[tensor]
            for tensor in dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
            if tensor in groups
            and tensor not in outputs
            and readers[tensor].issubset(nodes)
            and tensor.type.size == nodes[-1].output.type.size
        ]

    def joined(merged: Sequence[Group], nodes: Sequence[Node]) -> list[Node]:
        return [*(earlier for group in merged for earlier in group.nodes), *nodes]

    def fits(merged: Sequence[Group], nodes: Sequence[Node]) -> bool:
        head, *rest = together = joined(merged, nodes)
        if not merged or len(together) > _MOST_LAYERS or not backend.has_registers_for(together):
            return False
        return is_fusable(head) or all(backend.takes_epilogue(head, node) for node in rest)

    for node in graph.nodes:
        nodes = [node]
        # Again after each merge: a result may be read twice, as x is by x * sigmoid(x).
        while is_fusable(nodes[0]) and (found := feeding(nodes)):
            heavy = [x for x in found if all(backend.takes_epilogue(x.head, y) for y in nodes)][-1:]
            light = [group for group in found if is_fusable(group.head) and group not in heavy]
            if not (merged := next((x for x in (heavy + light, heavy) if fits(x, nodes)), None)):
                break
            nodes = joined(merged, nodes)
            for group in merged:
                del groups[group.output]
        groups[node.outputs[0]] = Group(tuple(nodes))
    kept: list[Group] = []
    for group in groups.values():
        kept += [group] if backend.can_fuse(group) else [Group((node,)) for node in group.nodes]
    return Plan(graph, kept)
