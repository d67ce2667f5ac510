"""Walks one subgraph of a TFLite file, and hands each operator to its entry in the table."""

from __future__ import annotations

from collections.abc import Iterable

from armlet.base.errors import ModelError, OptionError, UnsupportedError
from armlet.base.tensors import Port
from armlet.frontend import limits
from armlet.frontend.graph import Graph, Tensor
from armlet.frontend.layers.checks import require, require_support
from armlet.frontend.report import LayerReport, Survey
from armlet.frontend.request import DeclaredInput, Request
from armlet.frontend.tflite import fields
from armlet.frontend.tflite.file import File
from armlet.frontend.tflite.operation import NotConstantError, Operation
from armlet.frontend.tflite.operators import OPERATORS
from armlet.frontend.tflite.tensors import Tensors

_ACCELERATORS = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "an Ethos-U"}


def recognises(data: bytes) -> bool:
    return data[4:8] == fields.IDENTIFIER


def read(data: bytes, request: Request) -> tuple[Survey, Graph | None]:
    """There is no graph if a layer was refused."""
    model = fields.Model.root(data)
    require(len(model.subgraphs) > 0, "the model has no graph")
    require_support(model.version == fields.VERSION, f"version {model.version} of the format")
    return _SubgraphReader(data, model, _choose_signature(model, request.signature)).read(request)


def _choose_signature(model: fields.Model, key: str | None) -> fields.Signature:
    if key is None:
        return next((found for found in model.signatures if not found.subgraph), fields.Signature())
    for signature in model.signatures:
        if signature.key == key:
            return signature
    known = ", ".join(repr(signature.key) for signature in model.signatures) or "none"
    raise OptionError(f"the model has no signature {key!r}; it has {known}")


class _SubgraphReader:
    def __init__(self, data: bytes, model: fields.Model, signature: fields.Signature) -> None:
        self._file, self._signature = File(data, model), signature
        self._subgraph = model.subgraphs[signature.subgraph]
        self._tensors = Tensors(self._file, signature.subgraph)
        self._builder = self._file.builder
        self._guessed: set[Tensor] = set()
        """Tensors downstream of a refused layer, known only by what the file declares."""

    def read(self, request: Request) -> tuple[Survey, Graph | None]:
        operators = self._subgraph.operators
        require_support(len(operators) <= limits.MAX_LAYERS, f"having {len(operators):,} layers")
        inputs = self._bind_inputs(request)
        layers = [self._read_operator(*numbered) for numbered in enumerate(operators)]

        indices = self._subgraph.outputs.tolist()
        require(len(indices) > 0, "the model has no outputs")
        names = self._port_names(indices, self._signature.outputs)
        outputs = list(map(self._output, indices))
        found = Survey(
            "TFLite",
            [Port(tensor.name, tensor.type) for tensor in inputs],
            [Port(name, tensor.type) for name, tensor in zip(names, outputs, strict=True)],
            layers,
        )
        if found.refused:
            return found, None
        for index in (*self._subgraph.inputs.tolist(), *indices):
            self._tensors.supported(index)
        for name, tensor in zip(names, outputs, strict=True):
            if tensor not in inputs:
                tensor.name = name
        return found, self._builder.finish(inputs, outputs)

    def _port_names(self, indices: list[int], named: Iterable[fields.NamedTensor]) -> list[str]:
        """The signature's names, or else the tensors', made distinct."""
        preferred = {entry.tensor: entry.name for entry in named}
        names: dict[str, None] = {}
        for position, index in enumerate(indices):
            name = preferred.get(index) or self._tensors.declared(index).name
            while name in names:
                name += f"_{position}"
            names[name] = None
        return list(names)

    def _bind_inputs(self, request: Request) -> list[Tensor]:
        """The inputs that are left to run time."""
        indices = self._subgraph.inputs.tolist()
        names = self._port_names(indices, self._signature.inputs)
        declared = [
            DeclaredInput(name, self._tensors.declared(index).type, self._tensors.free_axes(index))
            for name, index in zip(names, indices, strict=True)
        ]
        bound = request.bind(declared)
        for index, tensor in zip(indices, bound, strict=True):
            self._tensors.define(index, tensor)
        return [tensor for tensor in bound if tensor is not None and tensor.value is None]

    def _output(self, index: int) -> Tensor:
        tensor = self._tensors.get(index)
        if tensor is None:
            name = self._tensors.declared(index).name
            raise OptionError(f"input {name!r} is also an output, so it cannot be omitted")
        return tensor

    def _read_operator(self, position: int, stored: fields.Operator) -> LayerReport:
        operator = self._file.operator_name(stored)
        inputs, outputs = [i for i in stored.inputs.tolist() if i != -1], stored.outputs.tolist()
        name = self._tensors.declared(outputs[0]).name if outputs else f"layer_{position}"
        guessing = any(self._tensors.peek(index) in self._guessed for index in inputs)
        multiply_adds_before = self._builder.multiply_adds
        results, refusal = None, None

        # What follows from an earlier refusal is no fault of this layer.
        try:
            results = self._translate(operator, name, stored)
        except NotConstantError as error:
            refusal = None if error.tensor in self._guessed else str(error)
        except UnsupportedError as error:
            refusal = str(error)
        except ModelError as error:
            if not guessing:
                raise ModelError(f"layer {position}, {operator} {name!r}: {error}") from None

        if results is None:
            guessing = True
            results = [
                Tensor(port.name, port.type) for port in map(self._tensors.declared, outputs)
            ]
        if guessing:
            self._guessed.update(results)
        for index, tensor in zip(outputs, results, strict=True):
            self._tensors.define(index, tensor)
        return LayerReport(
            name,
            operator,
            tuple(map(self._tensors.current_type, inputs)),
            tuple(tensor.type for tensor in results),
            self._builder.multiply_adds - multiply_adds_before,
            refusal,
        )

    def _translate(self, operator: str, name: str, stored: fields.Operator) -> list[Tensor]:
        if accelerator := _ACCELERATORS.get(operator.removeprefix("CUSTOM:")):
            raise UnsupportedError(
                f"the model was compiled for {accelerator}; use the file that it was compiled from"
            )
        require_support(operator in OPERATORS, "this operator")
        entry = OPERATORS[operator]
        entry.check_counts(stored)
        results = entry.translate(Operation(name, stored, self._tensors))
        return [results] if isinstance(results, Tensor) else list(results)
