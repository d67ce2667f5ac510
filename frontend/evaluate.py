"""Computes one layer on this machine, for folding constants and as an oracle."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from armlet.base.errors import ModelError
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.lazy_tvm import tirx, tvm

Kernel = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def evaluate(layer: Layer, types: LayerTypes, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The layer's outputs, each dense and row-major. A fault is a ModelError."""
    folded = layer.fold(types, arrays)
    if folded is None:
        return run_body(layer, types, arrays)
    return [np.asarray(array, order="C") for array in folded]


def run_body(layer: Layer, types: LayerTypes, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """`evaluate`, always by the plain body."""
    results = _compile(layer, types)(arrays)
    if layer.reports_fault(types) and results.pop():
        raise ModelError(layer.fault)
    return results


@functools.lru_cache(maxsize=256)
def _compile(layer: Layer, types: LayerTypes) -> Kernel:
    from armlet.frontend import relax  # It imports TVM, which most models load without.

    function = relax.plain_function(layer, types).with_attr("global_symbol", "main")
    # The code runs once or twice, so optimising it hard would cost more than it saves.
    compiled = tirx.build(function, tvm.target.Target({"kind": "llvm", "opt-level": 1}))
    constants = layer.constants(types)

    def kernel(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        inputs = [tvm.runtime.tensor(array) for array in (*arrays, *constants)]
        results = [
            tvm.runtime.empty(x.shape, x.dtype.name) for x in relax.result_types(layer, types)
        ]
        compiled["main"](*inputs, *results)
        return [result.numpy() for result in results]

    return kernel
