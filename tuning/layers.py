"""The layers of a model that have knobs, and what is known of each."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from armlet.lowering import pipeline
from armlet.lowering.groups import Group
from armlet.lowering.kernels.common.template import Knobs, Space, Template
from armlet.lowering.packings import following
from armlet.lowering.plan import Plan
from armlet.lowering.record_keys import Key
from armlet.lowering.records import CHOICE, METHODS, Record, Records, is_tunable
from armlet.lowering.targets import Target
from armlet.tuning.report import LayerReport

_MOST_FAILURES = 4
"""With no success among them, the fault lies with the layer and not with its candidates."""


@dataclass(eq=False)
class Layer:
    """Stands for every group of the model that has its key. Trials run on the first."""

    key: Key
    template: Template[Any]
    default: Knobs
    chosen: Knobs
    groups: list[Group] = field(default_factory=list)
    default_cost: float = 0.0
    """Of all its groups, in the whole model."""
    chosen_ratio: float = 1.0
    """Of the chosen knobs' cost to the default's."""
    ratios: dict[Knobs, float] = field(default_factory=dict)
    """The same for each candidate's last trial, those of earlier runs too."""
    failed: set[Knobs] = field(default_factory=set)
    checked: set[Knobs] = field(default_factory=set)
    """Gave right answers in this run. Nothing else may be chosen: a template may have changed."""
    unfit: set[Knobs] = field(default_factory=set)
    """Are not to be chosen, whatever they cost."""
    recorded: Knobs | None = None
    """What the records already choose, for this method and number of threads."""
    has_choice: bool = False
    """Whether they choose anything, for any method and number of threads."""
    abandoned: bool = False
    held: tuple[str, ...] = ()
    """Knobs that stay as they are, since other entries read the weights that they pack."""

    @property
    def space(self) -> Space:
        return {name: x for name, x in self.template.space().items() if name not in self.held}

    @property
    def name(self) -> str:
        return self.template.group.head.name

    def ratio(self, knobs: Knobs) -> float:
        return 1.0 if knobs == self.default else self.ratios[knobs]

    def leaders(self, count: int) -> list[Knobs]:
        """The best checked candidates that seem to beat the default, best first."""
        fit = self.checked - self.unfit
        ahead = (knobs for knobs in self.ratios if knobs in fit and self.ratio(knobs) < 1)
        return sorted(ahead, key=self.ratio)[:count]

    def best_ratio(self) -> float:
        return min([1.0, *map(self.ratio, self.leaders(1))])

    def measured(self, knobs: Knobs, ratio: float | None) -> None:
        """None is a failure."""
        self._learn(knobs, ratio)
        if ratio is not None:
            self.checked.add(knobs)
            return
        self.checked.discard(knobs)
        self.abandoned |= len(self.failed) >= _MOST_FAILURES and not self.ratios
        self._withdraw_failure()

    def settings(self, knobs: Knobs) -> dict[str, Any]:
        """As a record holds them."""
        return {} if knobs == self.default else asdict(knobs)

    def report(self) -> LayerReport:
        knobs = asdict(self.default), asdict(self.chosen)
        costs = self.default_cost, self.default_cost * self.chosen_ratio
        trials = len(self.ratios) + len(self.failed)
        key = self.key
        return LayerReport(
            self.name, len(self.groups), key.template, key.layer, *knobs, *costs, trials
        )

    def resume(self, records: Iterable[Record], method: str, threads: int) -> None:
        """Starts from what `compile` would choose, but cannot judge a more trusted method."""
        for record in sorted(records, key=lambda record: METHODS.index(record.method)):
            knobs = record.knobs_for(self.template)
            if knobs is None or METHODS.index(record.method) > METHODS.index(method):
                continue
            alike = (record.method, record.threads) == (method, threads)
            cost, default_cost = record.cost, record.default_cost
            ratio = cost / default_cost if cost and default_cost else None
            if record.kind == CHOICE:
                self.chosen, self.chosen_ratio, self.has_choice = knobs, ratio or 1.0, True
                self.recorded = knobs if alike else None
            elif alike and knobs != self.default:
                self._learn(knobs, ratio)
        self._withdraw_failure()

    def _withdraw_failure(self) -> None:
        if self.chosen in self.failed:
            self.chosen, self.chosen_ratio = self.default, 1.0

    def _learn(self, knobs: Knobs, ratio: float | None) -> None:
        if ratio is None:
            self.failed.add(knobs)
            self.ratios.pop(knobs, None)
        else:
            self.failed.discard(knobs)
            self.ratios[knobs] = ratio


class Candidate(NamedTuple):
    layer: Layer
    knobs: Knobs


def tunable_layers(
    plans: Sequence[Plan], target: Target, records: Records, method: str, threads: int
) -> list[Layer]:
    layers: dict[Key, Layer] = {}
    for group in (group for plan in plans for group in plan.kernel_groups()):
        template = pipeline.template_for(group, target)
        if template is None or not is_tunable(template):
            continue
        if (key := Key.of(template)) not in layers:
            default = following(template, template.default_knobs())
            held = template.packing_knobs if group.leader else ()
            layers[key] = Layer(key, template, default, default, held=held)
            layers[key].resume(records.of(key), method, threads)
        layers[key].groups.append(group)
    return list(layers.values())


def space_size(layer: Layer) -> int:
    return math.prod(map(len, layer.space.values()))
