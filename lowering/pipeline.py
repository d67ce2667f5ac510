"""The whole of lowering, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import tvm

from armlet.ir.graph import Graph
from armlet.ir.layers.control.flow import Control
from armlet.ir.relax.attributes import entry_functions
from armlet.ir.relax.reader import from_relax
from armlet.lowering.backend import Backend
from armlet.lowering.codegen import ObjectCode, compile_functions
from armlet.lowering.dump import Dump
from armlet.lowering.groups import Function, Group, Kernel
from armlet.lowering.kernels.common.template import Knobs, Template
from armlet.lowering.kernels.cpu.selection import CpuBackend
from armlet.lowering.kernels.gpu.codegen import write_source
from armlet.lowering.kernels.gpu.template import GpuKernel
from armlet.lowering.packings import Packings, following
from armlet.lowering.passes.canonicalize_linear import canonicalize_linear
from armlet.lowering.passes.compress_weights import compress_weights
from armlet.lowering.passes.copy_outputs import copy_outputs
from armlet.lowering.passes.cut_into_strips import cut_into_strips
from armlet.lowering.passes.drop_identities import drop_identities
from armlet.lowering.passes.drop_unused import drop_unused
from armlet.lowering.passes.fold_into_weights import fold_into_weights, split_large_bias
from armlet.lowering.passes.fuse_attention import fuse_attention
from armlet.lowering.passes.fuse_elementwise import fuse_elementwise
from armlet.lowering.passes.fuse_normalization import fuse_normalization
from armlet.lowering.passes.fuse_padding import fuse_padding
from armlet.lowering.passes.fuse_rotation import fuse_rotation
from armlet.lowering.passes.fuse_sign_flips import fuse_sign_flips
from armlet.lowering.passes.halve_floats import halve_floats
from armlet.lowering.passes.hold_state_once import hold_state_once
from armlet.lowering.passes.pack_tables import pack_tables
from armlet.lowering.passes.prune_channels import prune_channels
from armlet.lowering.passes.share_results import share_results
from armlet.lowering.passes.share_storage import share_storage
from armlet.lowering.passes.share_weights import share_weights
from armlet.lowering.passes.shrink_arena import shrink_arena
from armlet.lowering.passes.sink_into_scans import sink_into_scans
from armlet.lowering.passes.sink_transposes import sink_transposes
from armlet.lowering.passes.split_linear import split_linear
from armlet.lowering.passes.tabulate_bytes import tabulate_bytes
from armlet.lowering.passes.trim_filters import trim_filters
from armlet.lowering.passes.unfold_depth import unfold_depth
from armlet.lowering.passes.unfold_transposed import unfold_transposed
from armlet.lowering.passes.update_in_place import update_in_place
from armlet.lowering.plan import Pass, Plan
from armlet.lowering.program import SLACK, Program
from armlet.lowering.shared import Shared
from armlet.lowering.steps.calls import KernelCall, routine_of
from armlet.lowering.steps.state import StateLayout
from armlet.lowering.targets import Target

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and how much there is."""

Choose = Callable[[Template[Any]], Knobs]
"""Gives the knobs for a template."""

Generate = Callable[[Sequence[Function]], ObjectCode]
"""Compiles the CPU's kernels."""

PASSES: tuple[Pass, ...] = (
    copy_outputs,
    compress_weights,
    # Find a transformer's runs of layers, while they are as the exporter wrote them.
    split_linear,
    fuse_rotation,
    fuse_attention,
    fuse_normalization,
    # Restate layers in the forms that have fast kernels.
    unfold_depth,
    canonicalize_linear,
    sink_transposes,
    drop_identities,
    share_results,
    drop_unused,
    # Work layers into their neighbours.
    split_large_bias,
    fold_into_weights,
    unfold_transposed,  # Only now, since its shuffle hides what follows from it.
    fuse_padding,
    trim_filters,
    tabulate_bytes,
    drop_unused,
    fuse_sign_flips,
    drop_unused,
    prune_channels,
    cut_into_strips,
    sink_into_scans,
    drop_unused,
    shrink_arena,
    # Decide what each kernel computes, and how its results are stored.
    fuse_elementwise,
    halve_floats,
    share_storage,
    update_in_place,
    hold_state_once,
)
PLAIN_PASSES: tuple[Pass, ...] = (copy_outputs, hold_state_once)


def lower(
    module: tvm.IRModule,
    target: Target,
    name: str,
    optimize: bool = True,
    progress: Progress | None = None,
    choose: Choose | None = None,
    shared: Shared | None = None,
    dump: Dump | None = None,
) -> Program:
    """Compile `module`. Every symbol in the program's objects starts with `name`."""
    plans = plan_entries(module, target, optimize, dump)
    write = kernel_writer(target, optimize, choose, shared.packings if shared else None)
    return lower_plans(plans, target, name, write, progress, shared=shared, dump=dump)


def plan_entries(
    module: tvm.IRModule, target: Target, optimize: bool = True, dump: Dump | None = None
) -> list[Plan]:
    passes, backend, plans = PASSES if optimize else PLAIN_PASSES, backend_for(target), []
    for function in entry_functions(module):
        path = target.name if function == "main" else f"{target.name}/{function}"
        plans.append(plan_graph(from_relax(module, function), backend, passes, dump, path))
    if optimize:
        pack_tables(plans, backend)
        share_weights(plans, backend)
    return plans


def plan_model(module: tvm.IRModule, target: Target, optimize: bool = True) -> Plan:
    """Of a module that has one entry."""
    (plan,) = plan_entries(module, target, optimize)
    return plan


def plan_graph(
    graph: Graph, backend: Backend, passes: Sequence[Pass], dump: Dump | None = None, path: str = ""
) -> Plan:
    """Runs the passes on the graph, and then on those of its branches and loops."""
    plan = Plan.unfused(graph)
    if dump:
        dump.plan(0, "from_relax", path, plan)
    for number, run in enumerate(passes, 1):
        plan = run(plan, backend)
        if dump:
            dump.plan(number, run.__name__, path, plan)
    inner = {
        node: [
            plan_graph(subgraph, backend, passes, dump, f"{path}/{node.name}/{k}")
            for k, subgraph in enumerate(node.layer.graphs)
        ]
        for node in plan.graph.nodes
        if isinstance(node.layer, Control)
    }
    return replace(plan, inner=inner)


def backend_for(target: Target) -> Backend:
    """The others' templates are slow to import."""
    if target.microcontroller:
        from armlet.lowering.kernels.mcu.selection import McuBackend

        return McuBackend(target)
    if target.gpu:
        from armlet.lowering.kernels.gpu.selection import GpuBackend

        return GpuBackend(target)
    return CpuBackend(target)


def template_for(group: Group, target: Target) -> Template[Any] | None:
    return backend_for(target).template_for(group)


def best_kernel(
    group: Group, target: Target, choose: Choose | None = None, packings: Packings | None = None
) -> Kernel:
    if (template := template_for(group, target)) is None:
        return backend_for(target).fallback_kernel(group)
    knobs = following(template, choose(template) if choose else template.default_knobs())
    return packings.build(template, knobs) if packings else template.build(knobs)


def kernel_writer(
    target: Target,
    optimize: bool = True,
    choose: Choose | None = None,
    packings: Packings | None = None,
) -> Callable[[Group], Kernel]:
    if optimize:
        return partial(best_kernel, target=target, choose=choose, packings=packings)
    return backend_for(target).plain_kernel


def lower_plans(
    plans: Sequence[Plan],
    target: Target,
    name: str,
    write: Callable[[Group], Kernel],
    progress: Progress | None = None,
    generate: Generate | None = None,
    shared: Shared | None = None,
    dump: Dump | None = None,
) -> Program:
    """One for each entry."""
    report, shared = progress or (lambda stage, done, total: None), shared or Shared()
    groups, pool = [x for plan in plans for x in plan.kernel_groups()], shared.constants

    # 1. Write each kernel, and pack its constants.
    kernels: dict[Group, Kernel] = {}
    for group in groups:
        report("Writing kernels", len(kernels), len(groups))
        kernels[group] = pool.take(write(group))
    report("Writing kernels", len(groups), len(groups))
    if dump:
        dump.kernels(target.name, kernels.values())
    on_gpu = {group: x for group, x in kernels.items() if isinstance(x, GpuKernel)}
    on_cpu = {group: x for group, x in kernels.items() if group not in on_gpu}

    # 2. Generate object code for the CPU, and source for the GPU.
    functions, progress_of_code = (
        [x.function for x in on_cpu.values()],
        partial(report, "Generating code"),
    )
    if generate:
        code = generate(functions)
    else:
        code = compile_functions(functions, target, name, progress_of_code, shared.kernels)
    source = write_source([stage.function for x in on_gpu.values() for stage in x.stages])
    symbols = iter((*code.symbols, *source.symbols))
    calls = {group: KernelCall(x, [next(symbols)]) for group, x in on_cpu.items()}
    calls |= {
        group: KernelCall(x, [next(symbols) for _ in x.stages]) for group, x in on_gpu.items()
    }
    objects, scratch_bytes = code.objects, code.scratch_bytes
    if target.little:
        twins = compile_functions(functions, target.little, name, progress_of_code, shared.kernels)
        for group, symbol in zip(on_cpu, twins.symbols, strict=True):
            calls[group] = replace(calls[group], little_symbol=symbol)
        objects, scratch_bytes = objects + twins.objects, max(scratch_bytes, twins.scratch_bytes)

    # 3. Plan memory.
    graphs, routines = [x.graph for x in plans], [routine_of(x, calls, pool) for x in plans]
    state = StateLayout(graphs, pool)
    return Program(
        target,
        objects,
        pool.finished(),
        tuple(map(state.entry, graphs, routines)),
        max(routine.arena_bytes for routine in routines) + SLACK,
        scratch_bytes + SLACK,
        state.size,
        tuple(state.initial),
        gpu=source.code if on_gpu else None,
    )
