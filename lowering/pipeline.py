"""The whole of lowering, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import tvm

from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers.control import Control
from armlet.frontend.relax import from_relax
from armlet.lowering.codegen import compile_functions
from armlet.lowering.control import ControlCall
from armlet.lowering.cpu.plain import plain_kernel
from armlet.lowering.cpu.selection import best_kernel, takes_epilogue, writes_rows_apart
from armlet.lowering.groups import Group, Kernel, View
from armlet.lowering.layout import ConstantPool, lay_out
from armlet.lowering.passes.copy_outputs import copy_outputs
from armlet.lowering.passes.drop_identities import drop_identities
from armlet.lowering.passes.drop_unused import drop_unused
from armlet.lowering.passes.fold_into_products import fold_into_products
from armlet.lowering.passes.fuse_elementwise import fuse_elementwise
from armlet.lowering.passes.fuse_padding import fuse_padding
from armlet.lowering.passes.normalize_products import normalize_products
from armlet.lowering.passes.share_storage import share_storage
from armlet.lowering.passes.sink_transposes import sink_transposes
from armlet.lowering.passes.tabulate_bytes import tabulate_bytes
from armlet.lowering.program import SLACK, Address, Call, Check, Program, Region, Step
from armlet.lowering.routine import Routine
from armlet.lowering.state import place_interface
from armlet.lowering.targets import Target

Progress = Callable[[str, int, int], None]
"""Told the stage, how much of it is done, and how much there is."""

OPTIMIZATIONS: tuple[Callable[[Graph], Graph], ...] = (
    normalize_products,
    sink_transposes,
    drop_identities,
    drop_unused,
    fold_into_products,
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

    # 1. Rewrite the graphs, and decide which layers share a kernel.
    plan = _plan(from_relax(module), optimize)
    groups = list(plan.kernel_groups())

    # 2. Write each kernel, and pack its constants.
    kernels: list[Kernel] = []
    for group in groups:
        report("Writing kernels", len(kernels), len(groups))
        kernels.append((best_kernel if optimize else plain_kernel)(group, target))
    report("Writing kernels", len(kernels), len(groups))

    # 3. Generate code, and plan memory.
    functions = [kernel.function for kernel in kernels]
    code = compile_functions(functions, target, name, partial(report, "Generating code"))
    calls = dict(zip(groups, map(_KernelCall, kernels, code.symbols), strict=True))
    pool = ConstantPool()
    routine, interface = _routine(plan, calls, pool), place_interface(plan.graph, pool)
    return Program(
        target,
        code.objects,
        bytes(pool.data + bytes(SLACK)),
        routine.placed(interface.inputs, interface.outputs, Address(Region.ARENA)),
        routine.arena_bytes + SLACK,
        max((kernel.scratch_bytes for kernel in kernels), default=0) + SLACK,
        interface.state_bytes,
        interface.initial_state,
    )


@dataclass(frozen=True)
class _Plan:
    graph: Graph
    groups: list[Group]
    views: dict[Tensor, View]
    inner: dict[Node, list[_Plan]]
    """For the graphs of each branch and loop."""

    def kernel_groups(self) -> Iterator[Group]:
        for group in self.groups:
            if group.head not in self.inner:
                yield group
            for plan in self.inner.get(group.head, ()):
                yield from plan.kernel_groups()


def _plan(graph: Graph, optimize: bool) -> _Plan:
    graph = copy_outputs(graph)
    if optimize:
        for optimization in OPTIMIZATIONS:
            graph = optimization(graph)
        groups = fuse_elementwise(graph, takes_epilogue)
        groups, views = share_storage(graph, groups, writes_rows_apart)
    else:
        views, groups = {}, [Group((node,)) for node in graph.nodes]
    inner = {
        node: [_plan(subgraph, optimize) for subgraph in node.layer.graphs]
        for node in graph.nodes
        if isinstance(node.layer, Control)
    }
    return _Plan(graph, groups, views, inner)


@dataclass(frozen=True)
class _KernelCall:
    kernel: Kernel
    symbol: str

    @property
    def arguments(self) -> Sequence[Tensor]:
        return self.kernel.arguments

    def steps(self, addresses: Mapping[Tensor, Address]) -> Iterator[Step]:
        kernel, head = self.kernel, self.kernel.group.head
        arguments = tuple(addresses[tensor] for tensor in kernel.arguments)
        parallel = kernel.tasks > 1 and kernel.instructions >= _WORTH_THREADS
        layers = tuple(node.name for node in kernel.group.nodes)
        yield Call(self.symbol, arguments, kernel.tasks, parallel, layers, kernel.description)
        if kernel.fault_flag is not None:
            yield Check(addresses[kernel.fault_flag], f"layer {head.name}: {head.layer.fault}")


def _routine(plan: _Plan, kernels: Mapping[Group, _KernelCall], pool: ConstantPool) -> Routine:
    def call_of(group: Group) -> _KernelCall | ControlCall:
        if group.head not in plan.inner:
            return kernels[group]
        return ControlCall(group.head, [_routine(x, kernels, pool) for x in plan.inner[group.head]])

    calls = list(map(call_of, plan.groups))
    layout = lay_out(plan.graph, [call.arguments for call in calls], plan.views, pool)
    steps = tuple(step for call in calls for step in call.steps(layout.addresses))
    return Routine(steps, layout.arena_bytes)
