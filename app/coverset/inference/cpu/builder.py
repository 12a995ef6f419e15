"""A short way to write an ONNX graph."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

_RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = {"DynamicQuantizeMatMul", "FastGelu", "MatMulIntegerToFloat", "MultiHeadAttention"}
# An ONNX file can't pass 2 GB, and a huge or giant ViT does. Constants past this total travel beside it.
_MOST_BYTES_INSIDE = 2**29
_SMALL_BYTES = 1024

# The name of a value in the graph, "" for an absent input, or a constant.
Operand = str | np.ndarray[Any, Any] | np.generic | list[int]


class OnnxModel(NamedTuple):
    """`weights` are the constants that `content` only names."""

    content: bytes
    weights: dict[str, np.ndarray[Any, Any]]


class Builder:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._outside: dict[str, np.ndarray[Any, Any]] = {}
        self._bytes = 0

    def __call__(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Operand, **attributes: Any) -> list[str]:
        outputs = [f"{operator}.{len(self._nodes)}.{index}" for index in range(count)]
        domain = _RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else ""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def _constant(self, value: Operand) -> str:
        array, name = np.asarray(value), f"constant.{len(self._constants)}"
        self._bytes += array.nbytes
        # Shapes and axes stay inside, where the runtime needs them to check the graph.
        if self._bytes <= _MOST_BYTES_INSIDE or array.nbytes <= _SMALL_BYTES:
            constant = numpy_helper.from_array(array, name)
        else:
            self._outside[name] = np.ascontiguousarray(array)
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            constant = TensorProto(name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL)
            constant.external_data.add(key="location", value=name)
        self._constants.append(constant)
        return name

    def model(self, pixels: str, shape: Sequence[int], outputs: Mapping[str, str]) -> OnnxModel:
        nodes = [*self._nodes, *(helper.make_node("Identity", [value], [name]) for name, value in outputs.items())]
        graph = helper.make_graph(
            nodes,
            "coverset",
            [helper.make_tensor_value_info(pixels, TensorProto.UINT8, shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self._constants,
        )
        versions = [helper.make_opsetid("", 20), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        content: bytes = helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString()
        return OnnxModel(content, self._outside)
