"""A vision transformer as an ONNX graph for one image."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from onnx import TensorProto

from coverset.inference.cpu.builder import Builder, OnnxModel
from coverset.inference.cpu.quantising import even_out, quantise
from coverset.inference.cpu.vit import Affine, Block, Vit
from coverset.model.head import tapped_blocks
from coverset.model.plan import Plan, Range

_NORM_EPSILON = 1e-6


@dataclass(frozen=True)
class _Tokens:
    """`values` is (1, count, width). Once some are merged, `sizes` is (count, 1): how many patches each stands for."""

    values: str
    count: int
    sizes: str | None = None


class Graph:
    """Computes what timm does, or with a plan nearly that, in int8 and with fewer tokens.

    `layer_inputs` names the values whose ranges a plan needs.
    """

    def __init__(self, vit: Vit, plan: Plan | None) -> None:
        self._vit = vit
        self._plan = plan
        self._op = op = Builder()
        self._prefix = len(vit.prefix)
        self.layer_inputs: dict[str, str] = {}
        tokens, tapped = self._embed(), []
        for index, block in enumerate(vit.blocks):
            if index in tapped_blocks(len(vit.blocks)):
                tapped.append(self._patch_moments(tokens))
            tokens = self._block(index, block, tokens)
        final = self._norm(tokens.values, vit.norm)
        flat = op("Reshape", final, [1, -1])
        self.outputs = {
            "logits": self._exact(flat, vit.head) if len(vit.head.bias) else op("Slice", flat, [0], [0], [1]),
            "embeddings": op("Concat", op("ReduceMean", final, [1]), *chain(*zip(*tapped, strict=True)), axis=1),
        }

    def model(self, outputs: dict[str, str]) -> OnnxModel:
        rows, columns = self._vit.grid
        return self._op.model("pixels", [rows * self._vit.patch, columns * self._vit.patch, 3], outputs)

    def _embed(self) -> _Tokens:
        op, vit = self._op, self._vit
        rows, columns = vit.grid
        squares = op("Transpose", op("Reshape", "pixels", [rows, vit.patch, columns, vit.patch * 3]), perm=[0, 2, 1, 3])
        patches = op("Cast", op("Reshape", squares, [1, rows * columns, -1]), to=TensorProto.FLOAT)
        placed = op("Add", op("MatMul", patches, vit.patches.weight.T), vit.positions + vit.patches.bias)
        return _Tokens(op("Concat", vit.prefix[None], placed, axis=1), self._prefix + rows * columns)

    def _patch_moments(self, tokens: _Tokens) -> tuple[str, str]:
        """The mean and the standard deviation. A merged token counts as often as the patches in it."""
        op, patches = self._op, len(self._vit.positions)
        shares = np.where(np.arange(tokens.count) < self._prefix, 0, 1 / patches).astype(np.float32)[None]
        weights = op("Mul", op("Reshape", tokens.sizes, [1, -1]), shares) if tokens.sizes else shares
        plain = Affine(np.ones(self._vit.width, np.float32), np.zeros(self._vit.width, np.float32))
        mean = op("MatMul", weights, normed := self._norm(tokens.values, plain))
        centred = op("Sub", normed, mean)
        return mean, op("Sqrt", op("MatMul", weights, op("Mul", centred, centred)))

    def _block(self, index: int, block: Block, tokens: _Tokens) -> _Tokens:
        op, plan = self._op, self._plan
        if plan:
            block = even_out(block, *(plan.ranges[f"{index}.{name}"] for name in ("attention", "projection", "widen")))
        is_last = index == len(self._vit.blocks) - 1
        normed = self._input(f"{index}.attention", self._norm(tokens.values, block.norm1))
        keys, values = self._linear(normed, block.key), self._linear(normed, block.value)
        residual, asking = tokens.values, tokens.count
        if is_last:
            # Only the pooled tokens reach the head, so nothing more is computed for the others.
            residual, asking = self._first(residual), self._vit.pooled
            queries = self._exact(self._first(normed[0]), block.query)
        else:
            queries = self._linear(normed, block.query)
        mixed = self._attend(queries, keys, values, tokens, asking)
        linear = (lambda given, layer, _=None: self._exact(given[0], layer)) if is_last else self._linear
        result = _Tokens(
            op("Add", residual, linear(self._input(f"{index}.projection", mixed), block.projection)),
            asking,
            tokens.sizes,
        )
        if plan and not is_last and self._prefix + plan.tokens[index] < tokens.count:
            result = self._merge(result, queries, keys, self._prefix + plan.tokens[index])
        wide = linear(self._input(f"{index}.widen", self._norm(result.values, block.norm2)), block.widen)
        activated = self._input(f"{index}.narrow", self._activate(wide))
        narrow = linear(activated, block.narrow, plan.ranges[f"{index}.narrow"] if plan else None)
        return _Tokens(op("Add", result.values, narrow), result.count, result.sizes)

    def _activate(self, wide: str) -> str:
        op = self._op
        if not self._vit.gated:
            return op("FastGelu" if self._plan else "Gelu", wide)
        gate, values = op.several(2, "Split", wide, axis=-1, num_outputs=2)
        return op("Mul", op("Mul", gate, op("Sigmoid", gate)), values)

    def _attend(self, queries: str, keys: str, values: str, tokens: _Tokens, asking: int) -> str:
        op, bias = self._op, []
        if tokens.sizes:
            # A merged token draws the attention of all the patches in it.
            bias = ["", "", op("Expand", self._log_sizes(tokens.sizes), [1, 1, asking, tokens.count])]
        return op("MultiHeadAttention", queries, keys, values, *bias, num_heads=self._vit.heads)

    def _merge(self, tokens: _Tokens, queries: str, keys: str, keep: int) -> _Tokens:
        """Keep the tokens that the class token attends to most, and average each other into the likest of them."""
        op, vit = self._op, self._vit
        head_width = vit.width // vit.heads
        by_head = np.repeat(np.eye(vit.heads, dtype=np.float32), head_width, axis=1) / np.float32(head_width**0.5)
        flat_keys = op("Reshape", keys, [tokens.count, vit.width])
        scores = op("Gemm", op("Mul", op("Gather", queries, np.int64(0), axis=1), by_head), flat_keys, transB=1)
        if tokens.sizes:
            scores = op("Add", scores, self._log_sizes(tokens.sizes))
        attention = op("ReduceSum", op("Softmax", scores), [0], keepdims=0)
        always = 100 * np.maximum(self._prefix - np.arange(tokens.count), 0)
        _, kept = op.several(2, "TopK", op("Add", attention, always.astype(np.float32)), [keep])

        summed = op("MatMul", flat_keys, np.tile(np.eye(head_width, dtype=np.float32), (vit.heads, 1)))
        directions = op("LpNormalization", summed, axis=1)
        likeness = op("Gemm", directions, op("Gather", directions, kept), self._apart(tokens.count, keep), transB=1)
        members = op("Hardmax", likeness)
        if tokens.sizes:
            members = op("Mul", members, tokens.sizes)
        # Identical tokens all join the first of them, which can leave a kept one with nothing.
        sizes = op("Max", op("Reshape", op("ReduceSum", members, [0]), [keep, 1]), np.float32(1e-9))
        sums = op("Gemm", members, op("Reshape", tokens.values, [tokens.count, vit.width]), transA=1)
        return _Tokens(op("Reshape", op("Div", sums, sizes), [1, keep, vit.width]), keep, sizes)

    def _apart(self, count: int, keep: int) -> np.ndarray[tuple[int, ...], np.dtype[np.float32]]:
        """Added to likenesses, this leaves each prefix token to itself."""
        penalty = np.zeros((count, keep), np.float32)
        penalty[:, : self._prefix] = -10
        penalty[range(self._prefix), range(self._prefix)] = 10
        return penalty

    def _log_sizes(self, sizes: str) -> str:
        return self._op("Reshape", self._op("Log", sizes), [-1])

    def _first(self, values: str) -> str:
        return self._op("Slice", values, [0], [self._vit.pooled], [1])

    def _norm(self, values: str, norm: Affine) -> str:
        return self._op("LayerNormalization", values, norm.weight, norm.bias, epsilon=_NORM_EPSILON)

    def _input(self, name: str, values: str) -> list[str]:
        """The values and, for int8, their bytes, scale and zero point.

        The scale is this image's own, so nothing is clipped however unlike the training images it is.
        """
        self.layer_inputs[name] = values
        return [values, *(self._op.several(3, "DynamicQuantizeLinear", values) if self._plan else [])]

    def _linear(self, given: list[str], layer: Affine, uncentred: Range | None = None) -> str:
        if not self._plan:
            return self._exact(given[0], layer)
        _, values, scale, zero = given
        small = quantise(layer, uncentred.mean if uncentred else None)
        return self._op("MatMulIntegerToFloat", values, small.weight.T, scale, small.scale, zero, "", small.bias)

    def _exact(self, values: str, layer: Affine) -> str:
        return self._op("Add", self._op("MatMul", values, layer.weight.T), layer.bias)
