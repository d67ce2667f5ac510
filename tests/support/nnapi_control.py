"""NNAPI models with IF and WHILE."""

import numpy as np

from support.nnapi import Network, Spec, given, output

VECTOR, COUNT = np.float32([1, 2, 3]), np.int32([0])


def subgraph(index):
    return Spec({"type": "SUBGRAPH", "subgraph": index})


def _function(arrays, compute):
    network = Network()
    return network.subgraph(*compute(network, *map(network.operand, arrays)))


def branch(condition=None):
    """x + x if its condition is true, and otherwise x * x."""
    arms = [
        _function([VECTOR], lambda n, x, operation=operation: [n.add(operation, x, x, 0)])
        for operation in ("ADD", "MUL")
    ]
    network, condition = Network(), condition or given(np.array([True]))
    y = network.add("IF", condition, subgraph(0), subgraph(1), VECTOR, out=output())
    return network.model(y, referenced=arms)


def loop():
    """Doubles x while a counter, which only the loop sees, goes from 0 up to a limit in steps."""
    arrays = [VECTOR, COUNT, COUNT, COUNT]

    def condition(n, x, count, limit, step):
        return [n.add("LESS", count, limit, out=output("bool", dims=[1]))]

    def body(n, x, count, limit, step):
        return [n.add("ADD", x, x, 0), n.add("ADD", count, step, 0)]

    network = Network()
    y = network.add("WHILE", subgraph(0), subgraph(1), VECTOR, [0], COUNT, COUNT)
    return network.model(y, referenced=[_function(arrays, x) for x in (condition, body)])
