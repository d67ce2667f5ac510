"""Random sampling."""

from __future__ import annotations

import numpy as np

from armlet.frontend.constants import constant
from armlet.frontend.graph import Tensor
from armlet.frontend.layers.binary import Add
from armlet.frontend.layers.sampling import Multinomial
from armlet.frontend.nnapi.operation import Operation, Operator
from armlet.frontend.scope import Variable


def _stream(op: Operation, seeds: Tensor) -> Tensor:
    """Two zero seeds ask for other samples on each run, so the runs are counted."""
    first = constant(f"{op.name}/runs", np.array(0, np.int32))
    if seeds.value is not None and seeds.value.any():
        return first
    runs = Variable(first.name, first.type, first.constant)
    count = op.builder.read(runs)
    op.builder.write(runs, op.step(Add(), count, constant(f"{op.name}/1", np.array(1, np.int32))))
    return count


def random_multinomial(op: Operation) -> Tensor:
    layer, seeds = Multinomial(op.integer("sample_count")), op.input("seeds")
    return op.result(layer, op.input("logits"), seeds, _stream(op, seeds))


OPERATORS = {"RANDOM_MULTINOMIAL": Operator(random_multinomial)}
