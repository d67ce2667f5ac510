"""Restates convolutions and matrix multiplications in the forms that have the fastest kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from armlet.ir.graph import Node
from armlet.ir.layers.linear.convolution import Conv2D, DepthwiseConv2D
from armlet.ir.layers.linear.matmul import BatchMatMul, FullyConnected
from armlet.ir.layers.movement.basic import Concatenate, Reshape, Slice
from armlet.lowering.backend import Backend
from armlet.lowering.passes.rewriting import Replacement, rewrite, take_channels
from armlet.lowering.plan import Plan

_MOST_GROUPS = 64
"""Each group becomes a kernel call of its own."""


def canonicalize_linear(plan: Plan, backend: Backend) -> Plan:
    rules: tuple[Callable[[Node], list[Node] | None], ...] = (
        _spell_out_adjoints,
        _constant_matrix,
        _split_groups,
        partial(_remove_depth_multiplier, backend),
    )
    return Plan.unfused(reduce(rewrite, rules, plan.graph))


def _spell_out_adjoints(node: Node) -> list[Node] | None:
    if not isinstance(node.layer, BatchMatMul):
        return None
    new, inputs = Replacement(node), list(node.inputs)
    for position, adjoint in enumerate((node.layer.adjoint_a, node.layer.adjoint_b)):
        if adjoint:
            *batch, rows, columns = range(len(inputs[position].type.shape))
            inputs[position] = new.transposed(inputs[position], (*batch, columns, rows))
    return new.finish(replace(node.layer, adjoint_a=False, adjoint_b=False), *inputs)


def _constant_matrix(node: Node) -> list[Node] | None:
    """One constant right-hand matrix is a layer of weights, which can be packed ahead."""
    if not isinstance(node.layer, BatchMatMul):
        return None
    left, right = node.inputs
    if right.value is None or len(right.type.shape) != 2 or right.type.dtype == np.int16:
        return None
    new = Replacement(node)
    layer = FullyConnected(keep_dims=True, fixed_point=True)
    return new.finish(layer, left, new.transposed(right, (1, 0)))


def _split_groups(node: Node) -> list[Node] | None:
    layer = node.layer
    if not isinstance(layer, Conv2D) or (groups := layer.groups(node.types)) == 1:
        return None
    new, (source, weights, *bias) = Replacement(node), node.inputs
    if weights.type.shape[3] == 1:
        depthwise = DepthwiseConv2D(layer.window, layer.activation)
        return new.finish(depthwise, source, new.transposed(weights, (3, 1, 2, 0)), *bias)
    if groups > _MOST_GROUPS or any(tensor.value is None for tensor in (weights, *bias)):
        return None
    depth, results = weights.type.shape[3], []
    for group, channels in enumerate(np.arange(weights.type.shape[0]).reshape(groups, -1)):
        own = new.add(Slice((0, 0, 0, group * depth), (*source.type.shape[:3], depth)), source)
        constants = (take_channels(tensor, channels) for tensor in (weights, *bias))
        results.append(new.add(layer, own, *constants, like=node.output))
    return new.finish(Concatenate(3), *results)


def _remove_depth_multiplier(backend: Backend, node: Node) -> list[Node] | None:
    layer = node.layer
    if not isinstance(layer, DepthwiseConv2D):
        return None
    new, (source, weights, *bias) = Replacement(node), node.inputs
    shape, multiplier = source.type.shape, layer.depth_multiplier(node.types)
    if shape[3] == 1:
        ordinary = Conv2D(layer.window, layer.activation)
        return new.finish(ordinary, source, new.transposed(weights, (3, 1, 2, 0)), *bias)
    if not 1 < multiplier <= _MOST_GROUPS or backend.repeats_channels(node):
        return None
    column = new.add(Reshape((source.type.size, 1)), source)
    repeated = new.add(Concatenate(1), *[column] * multiplier)
    widened = new.add(Reshape((*shape[:3], shape[3] * multiplier)), repeated)
    return new.finish(layer, widened, weights, *bias)
