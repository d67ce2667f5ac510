"""Between graphs of layers and Relax.

`main` has one `call_tir` for each node. The function it calls is the layer's plain body, and says
which layer that is, so no pass has to recognise it. Stock TVM builds and runs the module; there a
layer's fault flag is computed, and nothing reads it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import numpy as np
import tvm
from tvm import relax, te, tirx

from armlet.base.errors import ModelError
from armlet.base.tensors import Shape, TensorType
from armlet.frontend.graph import Graph, Node, Tensor
from armlet.frontend.layers import loops
from armlet.frontend.layers.layer import Layer, LayerTypes
from armlet.frontend.serialization import from_json, to_json

LAYER = "armlet.layer"
"""Attribute of a plain function: its layer and types."""
PORTS = "armlet.ports"
"""Attribute of `main`: the names and types of its inputs and outputs."""
NAMES = "armlet.names"
"""Attribute of `main`: for each call's variable, the names of the node and of its tensors."""

_FAULT_FLAG = TensorType((), np.dtype(np.int32))


@functools.lru_cache(maxsize=1024)
def plain_function(layer: Layer, types: LayerTypes) -> tirx.PrimFunc:
    """Its parameters are the inputs, the layer's `constants`, the outputs and any fault flag."""

    def placeholder(name: str, shape: Shape, dtype: np.dtype) -> te.Tensor:
        return te.placeholder(shape, dtype.name, name)

    inputs = [placeholder(f"input{i}", x.shape, x.dtype) for i, x in enumerate(types.inputs)]
    inputs += [
        placeholder(f"constant{i}", x.shape, x.dtype) for i, x in enumerate(layer.constants(types))
    ]
    function = loops.order_loops(te.create_prim_func([*inputs, *layer.body(types, *inputs)]))
    return function.without_attr("global_symbol").with_attr(LAYER, to_json((layer, types)))


def result_types(layer: Layer, types: LayerTypes) -> Sequence[TensorType]:
    """What the plain function writes: the outputs, and any fault flag."""
    return (*types.outputs, _FAULT_FLAG) if layer.reports_fault(types) else types.outputs


def to_relax(graph: Graph) -> tvm.IRModule:
    """`main` takes the graph's inputs and returns a tuple of its outputs."""
    builder = relax.BlockBuilder()
    parameters = [relax.Var(f"input{i}", _relax_type(x.type)) for i, x in enumerate(graph.inputs)]
    values: dict[Tensor, relax.Expr] = dict(zip(graph.inputs, parameters, strict=True))
    callees: dict[tuple[Layer, LayerTypes], tuple[tvm.ir.GlobalVar, list[relax.Expr]]] = {}
    names = {}

    def value_of(tensor: Tensor) -> relax.Expr:
        if tensor not in values:
            assert tensor.value is not None, f"{tensor.name} is read before it is written"
            values[tensor] = _relax_constant(tensor.value)
        return values[tensor]

    def callee(layer: Layer, types: LayerTypes) -> tuple[tvm.ir.GlobalVar, list[relax.Expr]]:
        if (layer, types) not in callees:
            name = f"{_snake_case(type(layer).__name__)}_{len(callees)}"
            function = builder.add_func(plain_function(layer, types), name)
            callees[layer, types] = function, list(map(_relax_constant, layer.constants(types)))
        return callees[layer, types]

    with builder.function("main", parameters):
        with builder.dataflow():
            for position, node in enumerate(graph.nodes):
                function, constants = callee(node.layer, node.types)
                results = list(map(_relax_type, result_types(node.layer, node.types)))
                arguments = relax.Tuple([*map(value_of, node.inputs), *constants])
                call = builder.emit(relax.call_tir(function, arguments, results), f"node{position}")
                names[call.name] = (node.name, _names(node.inputs), _names(node.outputs))
                for index, tensor in enumerate(node.outputs):
                    single = len(results) == 1
                    values[tensor] = (
                        call if single else builder.emit(relax.TupleGetItem(call, index))
                    )
            outputs = builder.emit_output(relax.Tuple(list(map(value_of, graph.outputs))))
        builder.emit_func_output(outputs)

    module = builder.get()
    ports = [[(x.name, x.type) for x in tensors] for tensors in (graph.inputs, graph.outputs)]
    module["main"] = module["main"].with_attr({PORTS: to_json(ports), NAMES: to_json(names)})
    return module


def from_relax(module: tvm.IRModule) -> Graph:
    """The graph that `to_relax` made `module` from."""
    main = module["main"]
    if PORTS not in main.attrs:
        raise ModelError("this Relax module was not made by Model.to_relax")
    input_ports, output_ports = from_json(str(main.attrs[PORTS]))
    names = from_json(str(main.attrs[NAMES]))
    inputs = [Tensor(*port) for port in input_ports]
    tensors: dict[relax.Expr, Tensor] = dict(zip(main.params, inputs, strict=True))
    tuples: dict[relax.Expr, list[Tensor]] = {}

    @functools.cache
    def described(function: tvm.ir.GlobalVar) -> tuple[Layer, LayerTypes]:
        layer, types = from_json(str(module[function].attrs[LAYER]))
        return layer, types

    def tensor_of(value: relax.Expr, name: str, tensor_type: TensorType) -> Tensor:
        if value not in tensors:
            tensors[value] = Tensor(name, tensor_type, value.value.numpy())
        return tensors[value]

    nodes = []
    for binding in (binding for block in main.body.blocks for binding in block.bindings):
        variable, value = binding.var, binding.value
        if isinstance(value, relax.TupleGetItem):
            tensors[variable] = tuples[value.tuple_value][value.index]
        elif isinstance(value, relax.Tuple):
            ports = zip(value.fields, output_ports, strict=True)
            tuples[variable] = [tensor_of(field, *port) for field, port in ports]
        else:
            layer, types = described(value.args[0])
            name, input_names, output_names = names[variable.name]
            # The layer's own constants follow its inputs, and are left behind.
            operands = list(map(tensor_of, value.args[1].fields, input_names, types.inputs))
            results = list(map(Tensor, output_names, types.outputs))
            nodes.append(Node(name, layer, operands, results))
            tensors[variable], tuples[variable] = results[0], results
    return Graph(inputs, tuples[main.body.body], nodes)


def _relax_type(tensor: TensorType) -> relax.TensorType:
    return relax.TensorType(tensor.shape, tensor.dtype.name)


def _relax_constant(array: np.ndarray) -> relax.Expr:
    return relax.const(tvm.runtime.tensor(array), array.dtype.name)


def _names(tensors: Sequence[Tensor]) -> list[str]:
    return [tensor.name for tensor in tensors]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
