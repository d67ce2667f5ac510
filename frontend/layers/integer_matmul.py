"""The product of matrices of plain integers."""

from __future__ import annotations

from dataclasses import dataclass

from armlet.base.tensors import Shape
from armlet.frontend.layers import checks, loops
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.layers.loops import Index
from armlet.frontend.layers.matmul import BatchMatMul
from armlet.frontend.layers.reducers import Reducer
from armlet.frontend.lazy_tvm import Expr, te


@dataclass(frozen=True)
class IntegerMatMul(Layer):
    """`product` on int32, which wraps. The kernels for quantized products do not apply to it."""

    product: BatchMatMul

    def infer(self, types: LayerTypes) -> list[Shape]:
        checks.require_uniform((*types.inputs, types.output), ("int32",))
        return [self.product.output_shape(types)]

    def multiply_adds(self, types: LayerTypes) -> int:
        return self.product.multiply_adds(types)

    def body(self, types: LayerTypes, *tensors: te.Tensor) -> list[te.Tensor]:
        (a, b), product = tensors, self.product

        def term(index: Index, k: Index) -> Expr:
            return Reducer.PRODUCT.combine(*product.factors(types, a, b, index, k))

        output = loops.accumulate(
            types.output.shape,
            product.summed_extents(types),
            term,
            lambda _, total: total,
            along_row=product.along_row(),
            reducer=Reducer.SUM.over_axes(types.output.dtype),
        )
        return [output]
