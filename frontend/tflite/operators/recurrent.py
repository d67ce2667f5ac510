"""RNN and SVDF, and what the LSTMs share with them."""

from __future__ import annotations

from collections.abc import Sequence

from armlet.frontend.flatbuffer import boolean, integer
from armlet.frontend.graph import Tensor
from armlet.frontend.layers import checks
from armlet.frontend.layers.layer import Layer
from armlet.frontend.layers.movement import Concatenate, Reshape
from armlet.frontend.layers.recurrent.cell import Cell
from armlet.frontend.layers.recurrent.gate_functions import SignBit
from armlet.frontend.layers.recurrent.products import Products
from armlet.frontend.layers.recurrent.rnn import Rnn
from armlet.frontend.layers.recurrent.steps import Steps
from armlet.frontend.layers.recurrent.svdf import Svdf
from armlet.frontend.layers.unary import Clip, Tanh
from armlet.frontend.tflite.fields import Options
from armlet.frontend.tflite.operation import Operation, Operator
from armlet.frontend.tflite.operators.conventions import fused_activation

NONE, RELU, TANH, SIGN_BIT = 0, 1, 4, 5


def activation(code: int) -> Layer | None:
    layers = {NONE: None, TANH: Tanh(), SIGN_BIT: SignBit()}
    return layers[code] if code in layers else Clip(fused_activation(code))


def steps_of(op: Operation) -> Steps:
    return Steps(op.builder, op.name)


def as_output(op: Operation, x: Tensor, output: int = 0) -> Tensor:
    """The stored values, under the name and quantization that the file gives them."""
    return op.result(Reshape(x.type.shape), x, output=output)


def run(
    op: Operation,
    cell: Cell,
    inputs: Sequence[Tensor],
    state: Sequence[int],
    time_major: bool | None = None,
    reverse: bool = False,
) -> Tensor:
    """Run a cell on the variables at the positions `state`: for one step, without `time_major`."""
    before = [op.state(position) for position in state]
    if time_major is None:
        output, after = cell.run_once(inputs, before)
    else:
        output, after = cell.run_sequence(inputs, before, time_major, reverse)
    for position, tensor in zip(state, after, strict=True):
        op.update_state(position, tensor)
    return output


def run_both_ways(
    op: Operation,
    forward: tuple[Cell, Sequence[int]],
    backward: tuple[Cell, Sequence[int]],
    auxiliary: int,
    time_major: bool,
    merge_outputs: bool,
) -> list[Tensor]:
    """Each direction is a cell and its state. `auxiliary` is the position of a second input.

    Cells with weights for it take both inputs. Otherwise it is the backward cell's own input.
    """
    count = 1 if merge_outputs else 2
    checks.require(len(op.outputs) == count, f"it has {len(op.outputs)} outputs, not {count}")
    takes_both = len(forward[0].depths) == 2
    checks.require(
        takes_both == (len(backward[0].depths) == 2), "only one direction has auxiliary weights"
    )
    if takes_both:
        inputs = backward_inputs = [op.input(0), op.input(auxiliary)]
    else:
        inputs, backward_inputs = [op.input(0)], [op.optional(auxiliary) or op.input(0)]
    outputs = [
        run(op, forward[0], inputs, forward[1], time_major),
        run(op, backward[0], backward_inputs, backward[1], time_major, reverse=True),
    ]
    if merge_outputs:
        return [op.result(Concatenate(2), *outputs)]
    return [as_output(op, x, position) for position, x in enumerate(outputs)]


class RnnOptions(Options):
    member = 7
    activation = integer(0, "int8")
    asymmetric = boolean(1)


class SequenceRnnOptions(RnnOptions):
    member = 31
    time_major = boolean(0)
    activation = integer(1, "int8")
    asymmetric = boolean(2)


class BidirectionalRnnOptions(SequenceRnnOptions):
    member = 70
    merge_outputs = boolean(2)
    asymmetric = boolean(3)


def _rnn_cell(
    op: Operation, options: RnnOptions, first: int, auxiliary: Tensor | None = None
) -> Rnn:
    """`first` is the position of its input weights, which the others and the bias follow."""
    weights, recurrent, bias = (op.input(first + k) for k in range(3))
    input_weights = [weights, auxiliary] if auxiliary else [weights]
    products = Products(steps_of(op), options.asymmetric)
    return Rnn(products, input_weights, recurrent, bias, activation(options.activation))


def rnn(op: Operation) -> Tensor:
    cell = _rnn_cell(op, op.options(RnnOptions), 1)
    return as_output(op, run(op, cell, [op.input(0)], [4]))


def sequence_rnn(op: Operation) -> Tensor:
    options = op.options(SequenceRnnOptions)
    cell = _rnn_cell(op, options, 1)
    return as_output(op, run(op, cell, [op.input(0)], [4], options.time_major))


def bidirectional_rnn(op: Operation) -> list[Tensor]:
    options = op.options(BidirectionalRnnOptions)
    forward = _rnn_cell(op, options, 1, op.optional(10)), [4]
    backward = _rnn_cell(op, options, 5, op.optional(11)), [8]
    return run_both_ways(op, forward, backward, 9, options.time_major, options.merge_outputs)


class SvdfOptions(Options):
    member = 6
    rank = integer(0)
    activation = integer(1, "int8")
    asymmetric = boolean(2)


def svdf(op: Operation) -> Tensor:
    options, steps, x = op.options(SvdfOptions), steps_of(op), op.input(0)
    layer = Svdf(op.input(1), op.input(2), op.optional(3), options.rank)
    if checks.is_float(x.type):
        products = Products(steps, options.asymmetric)
        output, state = layer.on_floats(products, x, op.state(4), activation(options.activation))
    else:
        checks.require_dtype(x.type, ["int8"])
        # LiteRT takes no other, and leaves even this one to the output's range.
        checks.require_support(options.activation == RELU, "an integer SVDF without RELU")
        output, state = layer.on_integers(steps, x, op.state(4), op.outputs[0].type)
    op.update_state(4, state)
    return as_output(op, output)


OPERATORS = {
    "RNN": Operator(rnn, 5),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Operator(sequence_rnn, 5),
    "BIDIRECTIONAL_SEQUENCE_RNN": Operator(bidirectional_rnn, 12, range(1, 3)),
    "SVDF": Operator(svdf, 5),
}
