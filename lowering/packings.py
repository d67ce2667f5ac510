"""Makes the cores and the entries of one library pack weights alike, to store them once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from armlet.ir.layers.layer import LayerTypes
from armlet.lowering.groups import Kernel
from armlet.lowering.kernels.common.template import Knobs, Template
from armlet.lowering.memory.layout import ConstantPool, digest


@dataclass(frozen=True)
class _Packing:
    template: Template[Any]
    knobs: Knobs

    def agrees(self, knobs: Knobs) -> bool:
        names = self.template.packing_knobs
        return all(getattr(knobs, name) == getattr(self.knobs, name) for name in names)

    def imitation(self, template: Template[Any]) -> Template[Any]:
        """As it would be on a core like this packing's, but for the instructions."""
        like = self.template.target
        core = {key: getattr(like, key) for key in ("pipeline", "l1_bytes", "l2_bytes")}
        return type(template)(template.group, replace(template.target, **core))

    def binds(self, template: Template[Any], tuned: bool) -> bool:
        """Each instruction set may have a copy: to multiply another way, or because of tuning."""
        first = self.template
        if type(first) is not type(template):
            return False
        if first.target.instructions == template.target.instructions:
            return True
        return not tuned and self.imitation(template).method(self.knobs) == first.method(self.knobs)


class Packings:
    """The first core to meet some weights packs them as suits it, and the others follow."""

    def __init__(self, pool: ConstantPool) -> None:
        self._pool = pool
        self._by_weights: dict[tuple[bytes, LayerTypes], list[_Packing]] = defaultdict(list)

    def build(self, template: Template[Any], knobs: Knobs) -> Kernel:
        """The kernel nearest to the one with these knobs that adds no copy of its weights."""
        weights = [x.value for x in template.node.inputs[1:2] if x.value is not None]
        if not weights:
            return template.build(knobs)
        known = self._by_weights[digest(weights[0]), template.node.types]
        tuned = knobs != template.default_knobs()
        others = (x for x in known if x.template.target.name != template.target.name)
        binding = [x for x in others if x.binds(template, tuned)]
        if not binding:
            known.append(_Packing(template, knobs))
            return template.build(knobs)
        packing = next((x for x in binding if x.agrees(knobs)), binding[0])
        imitation = packing.imitation(template)
        knobs = next(filter(packing.agrees, (knobs, imitation.default_knobs(), packing.knobs)))
        if knobs != template.default_knobs() and template.rejects(knobs):
            return imitation.build(knobs)
        # A template may also pack by what it knows of the core, which no knob shows.
        own = template.build(knobs)
        if 2 * self._pool.missing_bytes(own) < weights[0].nbytes:
            return own
        if imitation.rejects(knobs):
            knobs = packing.knobs
        return min(own, imitation.build(knobs), key=self._pool.missing_bytes)


def following(template: Template[Any], knobs: Knobs) -> Knobs:
    """The nearest knobs that pack the weights as the template's leader does."""
    if not (template.packing_knobs and template.leader):
        return knobs
    return next(_packing_as(template, knobs, template.leader.default_knobs()), knobs)


def _packing_as(template: Template[Any], own: Knobs, other: Knobs) -> Iterator[Knobs]:
    """The template's knobs that pack as `other` does, the nearest to its own first."""
    names = [x for x in template.packing_knobs if getattr(own, x) != getattr(other, x)]
    space = template.space() if names else {}
    if not (names and all(getattr(other, x) in space.get(x, ()) for x in names)):
        return
    nearest = replace(own, **{x: getattr(other, x) for x in names})
    # A wider tile may leave registers only for fewer pixels.
    changes = [
        {name: value}
        for name, values in space.items()
        if name not in template.packing_knobs
        for value in reversed(values)
    ]
    candidates = (replace(nearest, **change) for change in ({}, *changes))
    yield from (knobs for knobs in candidates if not template.rejects(knobs))
