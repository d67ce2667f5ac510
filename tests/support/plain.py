"""Runs a graph by its layers' plain bodies, with no lowering."""

import tvm
from tvm import relax

from armlet.frontend.evaluate import run_body


def run_layer_by_layer(graph, inputs):
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        arrays = [values.get(tensor, tensor.value) for tensor in node.inputs]
        values.update(zip(node.outputs, run_body(node.layer, node.types, arrays), strict=True))
    return [values.get(tensor, tensor.value) for tensor in graph.outputs]


def run_on_stock_tvm(module, inputs):
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return [output.numpy() for output in machine["main"](*map(tvm.runtime.tensor, inputs))]
