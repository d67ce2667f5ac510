"""Small models of the operators that move, index and fill, for tests to share."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from support.tflite_builder import Net

_QUANTIZATION = {"int8": (0.043, -7), "uint8": (0.037, 119), "int16": (0.002, 0)}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


class Sample(Net):
    """A net that remembers its inputs' values. If `fixed`, they are constants."""

    def __init__(self, dtype="float32", fixed=False):
        super().__init__()
        self.dtype, self.fixed, self.arrays = dtype, fixed, []

    def given(self, values, dtype="int32", *quantization):
        array = np.array(values, dtype)
        if self.fixed:
            return self.constant(array, *quantization)
        self.arrays.append(array)
        return self.input(array.shape, dtype, *quantization)

    def x(self, *shape):
        """Random data of the sample's type."""
        values = self.random(shape, self.dtype)
        if self.dtype == "int16":
            values = values * 32
        return self.given(values, self.dtype, *_QUANTIZATION.get(self.dtype, ()))

    def number(self, value):
        return self.constant(np.array(value, self.dtype), *_QUANTIZATION.get(self.dtype, ()))

    def apply(self, operator, *operands, table=None, shape=(), count=None, **options):
        """Add an operator whose outputs have the sample's type.

        `table` names its options where the operator's name does not. Options are as the schema's
        classes spell them.
        """
        operands = [x if hasattr(x, "zero_point") else self.constant(x) for x in operands]
        scale, zero_point = _QUANTIZATION.get(self.dtype, (None, 0))
        output = {"dtype": self.dtype, "scale": scale, "zero_point": zero_point, "shape": shape}
        results = self.op(operator, *operands, outputs=count, **output)
        self.model.operatorCodes[-1].version = _FIRST_VERSIONS.get(operator, 1)
        if options:
            name = (table or operator.title().replace("_", "")) + "Options"
            self.set_options(getattr(schema, f"{name}T")(**options))
        return results

    def retyped(self, value, dtype):
        stored = self.graph.tensors[value.index]
        stored.type, stored.quantization = getattr(schema.TensorType, dtype.upper()), None
        return value

    def region(self, operator):
        """A subgraph that combines two scalars by `operator`, or else returns the second."""
        body = Net()
        body.model.operatorCodes = self.model.operatorCodes
        old, new = body.input((), self.dtype), body.input((), self.dtype)
        result = body.op(operator, old, new) if operator else new
        body.graph.inputs, body.graph.outputs = [old.index, new.index], [result.index]
        self.model.subgraphs.append(body.graph)
        return len(self.model.subgraphs) - 1

    def file(self, outputs):
        return self.build(*outputs) if isinstance(outputs, list) else self.build(outputs)
