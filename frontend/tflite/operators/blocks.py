"""Operators that move blocks of an image into its channels or its batch, and back."""

from __future__ import annotations

import math
from collections.abc import Iterable

from armlet.frontend.flatbuffer import integer
from armlet.frontend.graph import Tensor
from armlet.frontend.layers import checks
from armlet.frontend.layers.movement import Pad, Reshape, Slice, Transpose
from armlet.frontend.layers.window import Padding
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator

_SWAP_INNER_ROWS = (0, 1, 3, 2, 4)


def _shuffle(op: Operation, x: Tensor, shape: Iterable[int], order: Iterable[int]) -> Tensor:
    return op.step(Transpose(tuple(order)), op.step(Reshape(tuple(shape)), x))


def _divide(extent: int, block: int, role: str) -> int:
    checks.require(extent % block == 0, f"a {role} of {extent} does not divide by {block}")
    return extent // block


class SpaceToDepthOptions(Options):
    member = 19
    block = integer(0)


class DepthToSpaceOptions(SpaceToDepthOptions):
    member = 94


def _image_and_block(op: Operation, kind: type[SpaceToDepthOptions]) -> tuple[Tensor, int]:
    x, block = op.input(0), op.options(kind).block
    checks.require_rank(x.type, 4)
    checks.require(block > 0, f"the block size is {block}")
    return x, block


def space_to_depth(op: Operation) -> Tensor:
    x, block = _image_and_block(op, SpaceToDepthOptions)
    batch, height, width, depth = x.type.shape
    rows, columns = _divide(height, block, "height"), _divide(width, block, "width")
    moved = _shuffle(op, x, (batch, rows, block, columns, block * depth), _SWAP_INNER_ROWS)
    return op.result(Reshape((batch, rows, columns, block * block * depth)), moved)


def depth_to_space(op: Operation) -> Tensor:
    x, block = _image_and_block(op, DepthToSpaceOptions)
    batch, rows, columns, channels = x.type.shape
    depth = _divide(channels, block * block, "depth")
    moved = _shuffle(op, x, (batch, rows, columns, block, block * depth), _SWAP_INNER_ROWS)
    return op.result(Reshape((batch, rows * block, columns * block, depth)), moved)


def _block_and_margins(op: Operation, role: str) -> tuple[tuple[int, ...], Padding]:
    """The block's size on each spatial axis, and what is added to or cut from every axis."""
    x, block, amounts = op.input(0).type, op.integers(1, "block"), op.integers(2, role)
    checks.require(
        0 < len(block) < len(x.shape) and min(block) > 0, f"{x} has no blocks of {list(block)}"
    )
    checks.require(
        len(amounts) == 2 * len(block) and min(amounts) >= 0,
        f"the {role} must be two sizes for each axis of the block",
    )
    margins = zip(amounts[::2], amounts[1::2], strict=True)
    return block, ((0, 0), *margins, *[(0, 0)] * (len(x.shape) - 1 - len(block)))


def _batch_order(spatial: int) -> list[int]:
    """From (batch, rows, block, columns, block, depth) to the blocks' axes and then the others."""
    depth = 2 * spatial + 1
    return [*range(2, depth, 2), 0, *range(1, depth, 2), depth]


def space_to_batch(op: Operation) -> Tensor:
    x, (block, padding) = op.input(0), _block_and_margins(op, "padding")
    if any(map(any, padding)):
        x = op.step(Pad(padding), x, like=op.outputs[0].type)
    batch, *extents = x.type.shape
    counts = [_divide(n, size, "padded size") for n, size in zip(extents, block, strict=False)]
    rest = extents[len(block) :]
    split = [n for pair in zip(counts, block, strict=True) for n in pair]
    moved = _shuffle(op, x, (batch, *split, math.prod(rest)), _batch_order(len(block)))
    return op.result(Reshape((batch * math.prod(block), *counts, *rest)), moved)


def batch_to_space(op: Operation) -> Tensor:
    x, (block, crops) = op.input(0), _block_and_margins(op, "crops")
    batch = _divide(x.type.shape[0], math.prod(block), "batch")
    counts, rest = x.type.shape[1 : 1 + len(block)], x.type.shape[1 + len(block) :]
    order = _batch_order(len(block))
    inverse = map(order.index, range(len(order)))
    moved = _shuffle(op, x, (*block, batch, *counts, math.prod(rest)), inverse)
    whole = (batch, *(count * size for count, size in zip(counts, block, strict=True)), *rest)
    if not any(map(any, crops)):
        return op.result(Reshape(whole), moved)
    kept = tuple(extent - sum(sides) for extent, sides in zip(whole, crops, strict=True))
    begin = tuple(before for before, _ in crops)
    return op.result(Slice(begin, kept), op.step(Reshape(whole), moved))


OPERATORS = {
    "BATCH_TO_SPACE_ND": Operator(batch_to_space, 3),
    "DEPTH_TO_SPACE": Operator(depth_to_space),
    "SPACE_TO_BATCH_ND": Operator(space_to_batch, 3),
    "SPACE_TO_DEPTH": Operator(space_to_depth),
}
