"""Adds operators whose options `Net.op` cannot name: custom ones, and those of the second union."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema


def add_operator(net, operator, operands, dtypes, options=None):
    """An output for each of `dtypes`. `options` is a schema table, or a custom one's bytes."""
    outputs = [net.tensor((), dtype) for dtype in dtypes]
    stored = schema.OperatorT(
        opcodeIndex=len(net.model.operatorCodes),
        inputs=[operand.index for operand in operands],
        outputs=[output.index for output in outputs],
    )
    builtin, _, custom = operator.partition(":")
    if custom:
        stored.customOptions = np.frombuffer(options, np.uint8)
    elif options is not None:
        name = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions2, name):
            stored.builtinOptions2Type = getattr(schema.BuiltinOptions2, name)
            stored.builtinOptions2 = options
        else:
            stored.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            stored.builtinOptions = options
    code = getattr(schema.BuiltinOperator, builtin)
    net.model.operatorCodes.append(
        schema.OperatorCodeT(min(code, 127), custom or None, builtinCode=code)
    )
    net.graph.operators.append(stored)
    return outputs
