"""Runs a Relax module with none of Armlet's lowering."""

import tvm
from tvm import relax


def run_on_stock_tvm(module, inputs):
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    return [output.numpy() for output in machine["main"](*map(tvm.runtime.tensor, inputs))]
