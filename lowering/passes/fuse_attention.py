"""Makes one layer of two matrix products with a softmax between them.

It also takes in the scale, a cap, the mask, and the moves that split, repeat and join the heads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from armlet.base.tensors import Shape, TensorType
from armlet.ir.graph import Node, Tensor, constant
from armlet.ir.layers.elementwise.binary import Add
from armlet.ir.layers.elementwise.logic import Compare, Relation, Select, ZeroWhere
from armlet.ir.layers.elementwise.unary import Tanh
from armlet.ir.layers.layer import Layer
from armlet.ir.layers.linear.matmul import BatchMatMul
from armlet.ir.layers.movement.basic import Reshape, Transpose
from armlet.ir.layers.reduce.reducers import Reducer
from armlet.ir.layers.reduce.reduction import Reduce
from armlet.ir.layers.reduce.softmax import Softmax
from armlet.lowering.backend import Backend
from armlet.lowering.fused_layers import Attention, Guard, Mask, MaskSpans
from armlet.lowering.passes.matching import Matcher, Origin, inner_strides, number
from armlet.lowering.plan import Plan
from armlet.lowering.strides import Access, common_shape


@dataclass
class _Scores:
    """What lies between the two products."""

    scale: float = 1
    cap: float | None = None
    guard: Guard = Guard.NONE
    mask: Tensor | None = None
    masked_shape: Shape = ()
    choices: tuple[float, float] | None = None
    """Where the mask is a condition, its values for true and false. Zero keeps the score."""
    nodes: set[Node] = field(default_factory=set)


def fuse_attention(plan: Plan, backend: Backend) -> Plan:
    if Attention not in backend.templates:
        return plan
    fuser = _Fuser(Matcher(plan.graph), backend)
    return Plan.unfused(fuser.match.replaced(fuser.fused))


class _Fuser:
    def __init__(self, match: Matcher, backend: Backend) -> None:
        self.match, self._backend = match, backend
        self._derived: dict[Hashable, Tensor] = {}
        """What is worked out from a mask, once for all the layers that have it."""
        self._new: list[Node] = []

    def fused(self, last: Node) -> list[Node] | None:
        if not isinstance(last.layer, BatchMatMul) or last.layer.adjoint_a:
            return None
        scores = _Scores(nodes={last})
        first = self._first_product(last.inputs[0], scores)
        if first is None or not self._is_private(scores.nodes, last):
            return None
        if first.output.type.shape[-1] != (keys := last.inputs[0].type.shape[-1]):
            return None
        rows = math.prod(last.output.type.shape[:-1])
        if rows * keys != first.output.type.size or self._prefers_halves(scores, rows * keys):
            return None
        node = self._attention(first, last, scores)
        new, self._new = self._new, []
        return [*new, node or last]

    def _prefers_halves(self, scores: _Scores, size: int) -> bool:
        """Products in float16 run twice as fast, which decides while the scores stay in cache."""
        fits = 2 * size <= (self._backend.cache_bytes or 0)
        return self._backend.target.precision == "fp16" and scores.mask is None and fits

    def _is_private(self, nodes: set[Node], last: Node) -> bool:
        results = (node.output for node in nodes - {last})
        return all(self.match.readers[x] <= nodes and x not in self.match.outputs for x in results)

    def _made_by(self, tensor: Tensor, scores: _Scores) -> Node | None:
        while node := self.match.producers.get(tensor):
            scores.nodes.add(node)
            if not isinstance(node.layer, Reshape):
                return node
            tensor = node.inputs[0]
        return None

    def _first_product(self, weights: Tensor, scores: _Scores) -> Node | None:
        match, keys = self.match, weights.type.shape[-1]
        softmax = self._unguarded(self._made_by(weights, scores), scores)
        if softmax is None or not isinstance(softmax.layer, Softmax):
            return None
        if softmax.output.type.shape[softmax.layer.axis :] != (keys,):
            return None
        tensor, scores.scale = softmax.inputs[0], softmax.layer.beta
        while (node := self._made_by(tensor, scores)) and match.made_by(tensor, Layer):
            if isinstance(node.layer, BatchMatMul):
                return node if node.inputs[1].type.dtype == np.float32 else None
            if scaled := match.scaled(tensor):
                tensor, scores.scale = scaled[0], scores.scale * scaled[1]
            elif scores.cap is not None:
                return None
            elif isinstance(node.layer, Tanh):
                tensor, scores.cap, scores.scale = node.inputs[0], scores.scale, 1
            elif scores.mask or scores.scale != 1 or node.output.type.shape[-1:] != (keys,):
                return None
            elif unmasked := self._unmasked(node, scores):
                tensor, scores.masked_shape = unmasked, node.output.type.shape
            else:
                return None
        return None

    def _unguarded(self, node: Node | None, scores: _Scores) -> Node | None:
        """The layer before one that turns the NaN of a wholly masked row into zeros."""
        producers = self.match.producers
        if node and node.layer == ZeroWhere(0.0):  # As `ir.idioms` writes it.
            softmax, anywhere = map(producers.get, node.inputs)
            live = anywhere and producers.get(anywhere.inputs[0])
            if not (softmax and anywhere and live and live.layer == ZeroWhere(-np.inf)):
                return None
            along = Reduce(Reducer.MAX, (len(node.output.type.shape) - 1,), keep_dims=True)
            one, tested = live.inputs
            if anywhere.layer != along or number(one) != 1 or tested is not softmax.inputs[0]:
                return None
            scores.guard = Guard.EMPTY
            scores.nodes |= {softmax, anywhere, live}
            return softmax
        if node and isinstance(node.layer, Select):
            test, zeros, weights = producers.get(node.inputs[0]), *node.inputs[1:]
            is_nan = test and test.layer == Compare(Relation.NOT_EQUAL)
            if not (test and is_nan and set(test.inputs) == {weights} and number(zeros) == 0):
                return None
            scores.guard = Guard.NAN
            scores.nodes.add(test)
            return self._made_by(weights, scores) if weights.type == node.output.type else None
        return node

    def _unmasked(self, node: Node, scores: _Scores) -> Tensor | None:
        if isinstance(node.layer, Add):
            for tensor, mask in self.match.operands(node.output, Add):
                if tensor.type.size == node.output.type.size and self._is_product(tensor):
                    scores.mask = mask
                    return tensor
        elif isinstance(node.layer, Select):
            condition, yes, no = node.inputs
            for tensor, choices in ((yes, (0.0, number(no))), (no, (number(yes), 0.0))):
                if any(choices) and tensor.type.size == node.output.type.size:
                    scores.mask, scores.choices = condition, (choices[0] or 0, choices[1] or 0)
                    return tensor
        return None

    def _is_product(self, tensor: Tensor) -> bool:
        while scaled := self.match.scaled(tensor):
            tensor = scaled[0]
        return self.match.made_by(tensor, BatchMatMul, Tanh) is not None

    def _operand(
        self, product: Node, position: int, transpose: bool, scales: bool = True
    ) -> Origin | None:
        """The earliest place that has one of a product's operands, once for each of its rows."""
        assert isinstance(product.layer, BatchMatMul)
        tensor, (*batch, rows, _) = product.inputs[position], product.output.type.shape
        transpose ^= (product.layer.adjoint_a, product.layer.adjoint_b)[position]
        *own, height, width = shape = tensor.type.shape
        order = [*range(len(own)), *((-1, -2) if transpose else (-2, -1))]
        matrix = (width, height) if transpose else (height, width)
        before, after = ((*own, 1), (*batch, rows)) if position else (own, batch)
        for origin in self.match.origins(tensor, scales):
            layout = origin.layout.transposed(shape, order)
            layout = layout and layout.broadcast((*before, *matrix), (*after, *matrix))
            strides = layout and inner_strides(layout, (*after, *matrix), 1 + position)
            if layout and strides and 1 in strides:
                return origin._replace(layout=layout)
        return None

    def _attention(self, first: Node, last: Node, scores: _Scores) -> Node | None:
        assert isinstance(first.layer, BatchMatMul)
        *leading, width = shape = last.output.type.shape
        keys = first.output.type.shape[-1]
        depth = first.inputs[0].type.shape[-2 if first.layer.adjoint_a else -1]
        query, key = self._operand(first, 0, False), self._operand(first, 1, True)
        value, places = (
            self._operand(last, 1, False, scales=False),
            self.match.destinations(last.output),
        )
        place = next(x for x in places if inner_strides(x.layout, shape, 1) == (1,))
        masks = self._mask_rows(scores, keys)
        if query is None or key is None or value is None or (scores.mask and not masks):
            return None
        operands = query, key, value, place, *masks
        rows = common_shape((x.layout for x in operands), math.prod(leading))
        if rows is None:
            return None
        inner = (depth,), (keys, depth), (keys, width), (width,), (keys,)
        found = (x.layout.access((*rows, *own)) for x, own in zip(operands, inner, strict=False))
        q, k, v, result, *mask = filter(None, found)
        scale = scores.scale * query.factor * key.factor
        layer = Attention(rows, keys, depth, width, scale, q, k, v, result)
        layer = replace(layer, guard=scores.guard, cap=scores.cap)
        inputs = [query.tensor, key.tensor, value.tensor]
        if masks:
            if (masked := self._masked(layer, masks[0].tensor, mask[0], scores)) is None:
                return None
            layer, inputs = masked[0], inputs + masked[1]
        return Node(last.name, layer, inputs, [place.tensor])

    def _mask_rows(self, scores: _Scores, keys: int) -> list[Origin]:
        """The earliest tensor that is made of whole rows of the mask, if there is one."""
        shape = scores.masked_shape
        for origin in self.match.broadcast_origins(scores.mask, shape) if scores.mask else ():
            layout = origin.layout
            if inner_strides(layout, shape, 1) == (1,) and (axes := layout.axes(shape)):
                outer = (digit.stride for axis in axes[:-1] for digit in axis)
                if not any(n % keys for n in (origin.tensor.type.size, layout.offset, *outer)):
                    return [origin]
        return []

    def _masked(
        self, layer: Attention, source: Tensor, access: Access, scores: _Scores
    ) -> tuple[Attention, list[Tensor]] | None:
        keys, axis = layer.keys, layer.query_axis
        count = source.type.size // keys
        first, steps = access.offset // keys, [stride // keys for stride in access.strides[:-1]]
        if axis is not None and steps[axis] > 1:
            return None
        values = self._derive(Reshape((count, keys)), source, (count, keys), np.reshape)
        if scores.choices:
            values = self._chosen(values, scores.choices)
        spans = self._derive(MaskSpans(), values, (count, 2), dtype=np.int32)
        if axis is not None and steps[axis]:  # The queries lie across a vector's lanes.
            values = self._derive(Transpose((1, 0)), values, (keys, count), lambda x, _: x.T.copy())
            access = Access(first, (*steps, count))
        pairs = Access(2 * first, tuple(2 * step for step in steps))
        return replace(layer, mask=Mask(access, pairs, bool(scores.choices))), [values, spans]

    def _chosen(self, condition: Tensor, choices: tuple[float, float]) -> Tensor:
        numbers = [constant(condition.name, np.array(x, np.float32)) for x in choices]

        def fold(flags: np.ndarray, _: Shape) -> np.ndarray:
            return np.where(flags, *(x.constant for x in numbers))

        return self._derive(Select(), condition, condition.type.shape, fold, np.float32, numbers)

    def _derive(
        self,
        layer: Layer,
        source: Tensor,
        shape: Shape,
        fold: Callable[[np.ndarray, Shape], np.ndarray] | None = None,
        dtype: type | None = None,
        numbers: list[Tensor] | None = None,
    ) -> Tensor:
        key = layer, source, *map(number, numbers or ())
        if key not in self._derived:
            result = Tensor(
                f"{source.name}/mask", TensorType(shape, np.dtype(dtype or source.type.dtype))
            )
            if fold and source.value is not None:
                result.value = fold(source.value, shape)
            else:
                self._new.append(Node(result.name, layer, [source, *(numbers or ())], [result]))
            self._derived[key] = result
        return self._derived[key]
