"""The plain recurrent cell."""

from __future__ import annotations

from collections.abc import Sequence

from armlet.frontend.graph import Tensor
from armlet.frontend.layers import checks
from armlet.frontend.layers.binary import Add
from armlet.frontend.layers.layer import Layer
from armlet.frontend.layers.recurrent.cell import Cell
from armlet.frontend.layers.recurrent.products import WEIGHT_DTYPES, Products
from armlet.frontend.layers.recurrent.steps import matrix_shape, require_tensor


class Rnn(Cell):
    """state = activation(the products of the inputs and of the state, plus the bias)"""

    def __init__(
        self,
        products: Products,
        input_weights: Sequence[Tensor],
        recurrent_weights: Tensor,
        bias: Tensor,
        activation: Layer | None,
    ) -> None:
        units = matrix_shape(input_weights[0], "input weights")[0]
        self.steps, self.widths = products.steps, (units,)
        self.depths = tuple(matrix_shape(x, "input weights")[1] for x in input_weights)
        for weights, depth in zip(input_weights, self.depths, strict=True):
            require_tensor(weights, (units, depth), WEIGHT_DTYPES, "input weights")
        require_tensor(recurrent_weights, (units, units), WEIGHT_DTYPES, "recurrent weights")
        require_tensor(bias, (units,), checks.FLOAT32, "bias")

        self._products, self._bias, self._activation = products, bias, activation
        self._input_weights = [products.stack([weights]) for weights in input_weights]
        self._recurrent_weights = products.stack([recurrent_weights])

    def drive(self, inputs: Sequence[Tensor]) -> Tensor:
        return self._products.total(inputs, self._input_weights, self._bias)

    def advance(self, drive: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
        echo = self._products.multiply(state[0], self._recurrent_weights)
        return [self.steps.activate(self._activation, self.steps.step(Add(), echo, drive))]
