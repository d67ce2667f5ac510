"""Layers that read at positions given by a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from armlet.base.tensors import Shape
from armlet.frontend.layers import checks, loops
from armlet.frontend.layers.arithmetic import PORTABLE
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.layers.loops import Index
from armlet.frontend.lazy_tvm import Expr, te, tirx


@dataclass(frozen=True)
class GatherNd(Layer):
    """Inputs are data and indices, whose last axis holds positions in the data's leading axes."""

    fault = "an index is out of range"

    def infer(self, types: LayerTypes) -> list[Shape]:
        x, indices = types.inputs
        checks.require_same_dtype(x, types.output)
        checks.require_dtype(indices, ("int16", *checks.INTEGERS), "index")
        checks.require(
            len(indices.shape) > 0 and indices.shape[-1] <= len(x.shape),
            f"{indices} does not hold positions in {x}",
        )
        return [indices.shape[:-1] + x.shape[indices.shape[-1] :]]

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        x, indices = tensors
        *lookups, depth = types.inputs[1].shape

        def position(lookup: Index) -> Sequence[Expr]:
            return [indices(*lookup, axis) for axis in range(depth)]

        def clamped(lookup: Index) -> Sequence[Expr]:
            pairs = zip(position(lookup), types.inputs[0].shape, strict=False)
            return [PORTABLE.clamp(at, 0, extent - 1) for at, extent in pairs]

        def element(index: Index) -> Expr:
            leading = [PORTABLE.cast(at, "int32") for at in clamped(index[: len(lookups)])]
            return x(*leading, *index[len(lookups) :])

        def out_of_range(lookup: Index) -> Expr:
            return tirx.any(*map(tirx.NE, position(lookup), clamped(lookup)))

        output = loops.compute(types.output.shape, element)
        return [output, loops.fault_flag(tuple(lookups), out_of_range)]
