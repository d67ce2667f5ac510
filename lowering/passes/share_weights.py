"""Gives the layers that entries have in common a leader, so that they pack their weights alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from armlet.ir.layers.linear.base import Linear
from armlet.lowering.backend import Backend
from armlet.lowering.memory.layout import digest
from armlet.lowering.plan import Plan


def share_weights(plans: Sequence[Plan], backend: Backend) -> None:
    """Only the plans' groups change, in place."""
    places = defaultdict[object, list[tuple[Plan, int]]](list)
    for plan in _with_inner(plans) if len(plans) > 1 else ():
        for position, group in enumerate(plan.groups):
            head = group.head
            if not isinstance(head.layer, Linear) or (weights := head.inputs[1]).value is None:
                continue
            if not backend.stored_forms(group):  # Panels have one form, and are slow to hash.
                kinds = backend.family_of(head), weights.type, head.inputs[0].type.dtype
                places[*kinds, digest(weights.value)].append((plan, position))
    for sharing in (x for x in places.values() if len(x) > 1):
        groups = [plan.groups[position] for plan, position in sharing]
        leader = max(groups, key=lambda group: group.head.output.type.size)
        for group, (plan, position) in zip(groups, sharing, strict=True):
            plan.groups[position] = replace(group, leader=leader)


def _with_inner(plans: Sequence[Plan]) -> Iterator[Plan]:
    for plan in plans:
        yield plan
        for inner in plan.inner.values():
            yield from _with_inner(inner)
