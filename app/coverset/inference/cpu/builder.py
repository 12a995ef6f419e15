"""A short way to write an ONNX graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

_RUNTIME_DOMAIN = "com.microsoft"
_RUNTIME_OPERATORS = {"DynamicQuantizeMatMul", "FastGelu", "MatMulIntegerToFloat", "MultiHeadAttention"}

# The name of a value in the graph, "" for an absent input, or a constant.
Operand = str | np.ndarray[Any, Any] | np.generic | list[int]


class Builder:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Operand, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Operand, **attributes: Any) -> list[str]:
        outputs = [f"{operator}.{len(self._nodes)}.{index}" for index in range(count)]
        domain = _RUNTIME_DOMAIN if operator in _RUNTIME_OPERATORS else ""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in inputs]
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def _constant(self, value: Operand) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant.{len(self._constants)}"))
        return self._constants[-1].name

    def model(self, pixels: str, shape: Sequence[int], outputs: Mapping[str, str]) -> bytes:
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
        return content
