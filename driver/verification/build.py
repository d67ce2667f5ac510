"""A model that is lowered once, and run both as it ships and with its inner tensors copied out."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armlet.api.artifact import Artifact, Session
from armlet.api.recipe import Recipe
from armlet.artifact.manifest import Manifest
from armlet.base.difference import arranged_like, is_reordering
from armlet.base.interface import Entries, EntryT
from armlet.base.tensors import Port, TensorType
from armlet.frontend.model import Entry, Model
from armlet.ir.graph import Tensor
from armlet.ir.relax.writer import to_relax
from armlet.lowering import pipeline
from armlet.lowering.probes import Probe, Probed, add_probes, replace_after_probes
from armlet.lowering.program import EntryCode, Program
from armlet.lowering.shared import Shared
from armlet.lowering.targets import Target
from armlet.lowering.variants import lower_variants
from armlet.verification.answers import Answer, Result, Run
from armlet.verification.naming import with_distinct_names, with_hidden_layers

_NAME = "model"

Opener = Callable[[Artifact], Session]


@dataclass(frozen=True)
class Observed:
    manifest: Manifest
    """Of the code that ran."""
    answers: list[Answer]


def observe(artifact: Artifact, opener: Opener, runs: Sequence[Run]) -> Observed:
    with opener(artifact) as session:
        entries = session.entries
        outputs = (counterpart(entries, entry).run(*inputs) for entry, inputs in runs)
        return Observed(session.manifest, list(map(Answer, outputs)))


def counterpart(compiled: Entries[EntryT], entry: Entry) -> EntryT:
    """An artifact's only entry may have another name: an earlier Armlet named none."""
    return compiled[entry.name] if len(compiled) > 1 else compiled.first


class Build:
    def __init__(self, model: Model, recipe: Recipe, progress: pipeline.Progress | None) -> None:
        self._model, self._recipe = model, recipe
        entries = list(model.entries.values())
        graphs, tensors = zip(*map(with_distinct_names, model.graphs), strict=True)
        self._tensors: dict[Entry, dict[str, Tensor]] = dict(zip(entries, tensors, strict=True))
        self._programs: dict[str, Program] = {}
        self._probed: dict[str, dict[Entry, Probed]] = {}
        """Both for each core that the library has code for."""
        module = to_relax(*graphs, borrow=True)

        def lower(core: Target, shared: Shared) -> Program:
            plans = pipeline.plan_entries(module, core, recipe.optimize)
            options = recipe.optimize, recipe.choose, shared.packings
            write = functools.cache(pipeline.kernel_writer(core, *options))
            program = pipeline.lower_plans(plans, core, _NAME, write, progress, shared=shared)
            self._programs[core.name], self._probed[core.name] = program, {}
            for entry, code, plan in zip(entries, program.entries, plans, strict=True):
                probed = add_probes(code, plan, write)
                known = [probe for probe in probed.probes if probe.tensor in self._tensors[entry]]
                probes = with_hidden_layers(known, plan.graph)
                self._probed[core.name][entry] = replace(probed, probes=probes)
            return program

        self._program = lower_variants(recipe.target, lower, recipe.tuned_cores)

    def observe_outputs(self, opener: Opener, runs: Sequence[Run]) -> Observed:
        return self._observe(self._program, self._model, opener, runs)

    def observe_layers(self, opener: Opener, runs: Sequence[Run]) -> Observed:
        return self._observe_probes({}, opener, runs)

    def observe_layers_apart(
        self, opener: Opener, runs: Sequence[Run], free: Observed, expected: Sequence[Answer]
    ) -> tuple[Observed, set[Tensor]]:
        """Each layer reads the reference's results in place of this build's, which `free` has.

        The set is of the tensors that were replaced so.
        """
        core = self._core(free)
        known = [{result.tensor: result.array for result in x.results} for x in expected]

        def is_given(entry: Entry, probe: Probe) -> bool:
            own = (each for each, run in zip(known, runs, strict=True) if run.entry is entry)
            arrays = (each.get(self._tensors[entry][probe.tensor]) for each in own)
            fits = (x is not None and is_reordering(x.shape, probe.model_shape) for x in arrays)
            return probe.is_replaceable and all(fits)

        def given(run: Run, answer: Answer, arrays: Mapping[Tensor, np.ndarray]) -> Run:
            copies = np.zeros(self._copies(run.entry).shape, np.uint8)
            probes = self._probed[core][run.entry].probes
            for probe, own in zip(probes, answer.results, strict=True):
                if is_given(run.entry, probe):
                    right = own.counterpart(arrays[own.tensor])
                    with np.errstate(over="ignore"):  # It may be stored as halves.
                        probe.read(copies)[...] = arranged_like(own.array, right)
            return Run(run.entry, [*run.inputs, copies])

        codes, replaced = [], set[Tensor]()
        for entry, probed in self._probed[core].items():
            chosen = [probe for probe in probed.probes if is_given(entry, probe)]
            codes.append(replace_after_probes(probed.code, chosen, len(entry.inputs)))
            left = {probe.tensor for probe in probed.probes if not is_given(entry, probe)}
            replaced |= {self._tensors[entry][x.tensor] for x in chosen if x.tensor not in left}
        fed = list(map(given, runs, free.answers, known))
        return self._observe_probes({core: codes}, opener, fed), replaced

    def _copies(self, entry: Entry) -> Port:
        size = max(1, *(probed[entry].size for probed in self._probed.values()))
        return Port("copies", TensorType((size,), np.dtype(np.uint8)))

    def _core(self, seen: Observed) -> str:
        return seen.manifest.variant or self._recipe.target.name

    def _observe_probes(
        self, fed: Mapping[str, Sequence[EntryCode]], opener: Opener, runs: Sequence[Run]
    ) -> Observed:
        """`fed` has the code for a core that also takes copies, as its last input."""

        def probing(core: Target, _: Shared) -> Program:
            codes = fed.get(core.name) or [x.code for x in self._probed[core.name].values()]
            return replace(self._programs[core.name], entries=tuple(codes))

        def with_copies(entry: Entry) -> Entry:
            copies = self._copies(entry)
            inputs = [*entry.inputs, copies] if fed else entry.inputs
            return replace(entry, inputs=inputs, outputs=[copies, *entry.outputs])

        model = replace(self._model, entries=Entries(map(with_copies, self._tensors)))
        seen = self._observe(lower_variants(self._recipe.target, probing), model, opener, runs)

        def split(run: Run, answer: Answer) -> Answer:
            (copies, *outputs), tensors = answer.outputs, self._tensors[run.entry]
            results = (
                Result(tensors[x.tensor], x.read(copies), x.layers, x.kernel, x.kept)
                for x in self._probed[self._core(seen)][run.entry].probes
            )
            return Answer(outputs, tuple(results))

        return replace(seen, answers=list(map(split, runs, seen.answers)))

    def _observe(
        self, program: Program, model: Model, opener: Opener, runs: Sequence[Run]
    ) -> Observed:
        with tempfile.TemporaryDirectory(prefix="armlet-") as folder:
            return observe(self._recipe.write(program, model, _NAME, folder), opener, runs)
