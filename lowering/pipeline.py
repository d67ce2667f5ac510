"""The whole of lowering, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import tvm

from armlet.frontend.graph import Graph
from armlet.frontend.relax import from_relax
from armlet.lowering.codegen import compile_functions
from armlet.lowering.cpu.plain import plain_kernel
from armlet.lowering.cpu.selection import best_kernel, takes_epilogue, writes_rows_apart
from armlet.lowering.groups import Group, Kernel
from armlet.lowering.layout import Layout, lay_out
from armlet.lowering.passes.copy_outputs import copy_outputs
from armlet.lowering.passes.drop_unused import drop_unused
from armlet.lowering.passes.fuse_elementwise import fuse_elementwise
from armlet.lowering.passes.fuse_padding import fuse_padding
from armlet.lowering.passes.normalize_products import normalize_products
from armlet.lowering.passes.share_storage import share_storage
from armlet.lowering.passes.simplify_transposes import simplify_transposes
from armlet.lowering.passes.tabulate_bytes import tabulate_bytes
from armlet.lowering.program import SLACK, Call, Check, Program, Step
from armlet.lowering.targets import Target

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and how much there is."""

OPTIMIZATIONS: tuple[Callable[[Graph], Graph], ...] = (
    normalize_products,
    simplify_transposes,
    fuse_padding,
    tabulate_bytes,
    drop_unused,
)

_WORTH_THREADS = 20_000
"""Instructions. Below this, handing work to another core takes as long as doing it."""


def lower(
    module: tvm.IRModule,
    target: Target,
    name: str,
    optimize: bool = True,
    progress: Progress | None = None,
) -> Program:
    """Compile `module`. Every symbol in the program starts with `name`."""
    report = progress or (lambda stage, done, total: None)

    # 1. Rewrite the graph, and decide which layers share a kernel.
    graph = copy_outputs(from_relax(module))
    if optimize:
        for optimization in OPTIMIZATIONS:
            graph = optimization(graph)
        groups = fuse_elementwise(graph, takes_epilogue)
        groups, views = share_storage(graph, groups, writes_rows_apart)
    else:
        views, groups = {}, [Group((node,)) for node in graph.nodes]

    # 2. Write each kernel, and pack its constants.
    kernels = []
    for group in groups:
        report("Writing kernels", len(kernels), len(groups))
        kernels.append((best_kernel if optimize else plain_kernel)(group, target))
    report("Writing kernels", len(kernels), len(groups))

    # 3. Plan memory, and generate code.
    layout = lay_out(graph, kernels, views)
    functions = [kernel.function for kernel in kernels]
    code = compile_functions(functions, target, name, partial(report, "Generating code"))
    steps = _steps(kernels, code.symbols, layout)
    scratch_bytes = max((kernel.scratch_bytes for kernel in kernels), default=0) + SLACK
    return Program(target, code.objects, layout.constants, steps, layout.arena_bytes, scratch_bytes)


def _steps(kernels: Sequence[Kernel], symbols: Sequence[str], layout: Layout) -> tuple[Step, ...]:
    steps: list[Step] = []
    for kernel, symbol in zip(kernels, symbols, strict=True):
        arguments = tuple(layout.addresses[tensor] for tensor in kernel.arguments)
        parallel = kernel.tasks > 1 and kernel.instructions >= _WORTH_THREADS
        layers = tuple(node.name for node in kernel.group.nodes)
        steps.append(Call(symbol, arguments, kernel.tasks, parallel, layers, kernel.description))
        if kernel.fault_flag is not None:
            head = kernel.group.head
            message = f"layer {head.name}: {head.layer.fault}"
            steps.append(Check(layout.addresses[kernel.fault_flag], message))
    return tuple(steps)
