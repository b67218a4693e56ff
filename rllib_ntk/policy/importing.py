"""Read a plain network out of an ONNX file, as Stable-Baselines3 and RLlib export them. Nothing is unpickled."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from rllib_ntk.errors import InputError

MAX_BYTES, MAX_NODES = 500_000_000, 2000
ACTIVATIONS = {"Relu": "relu", "Tanh": "tanh"}


class Stack(NamedTuple):
    """Linear layers with one activation between them, and the graph's output that they lead to."""

    layers: list[tuple[np.ndarray, np.ndarray]]  # each a weight [outputs, inputs] and a bias
    activation: str
    output: str


class OnnxFile:
    """A graph of one input, which is run one observation at a time."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes.")
        try:
            model = onnx.load(path, format="protobuf")
            self.evaluator = ReferenceEvaluator(model)
        except Exception as error:
            raise InputError(
                f"it cannot be read as ONNX ({error}). Give a run folder, or an .onnx file."
            ) from None
        self.graph = graph = model.graph
        if model.producer_name == "rllib-ntk":
            raise InputError("`export` wrote it, so it holds a guard. Give the run folder that it came from.")
        if (
            len(graph.node) > MAX_NODES
            or model.functions
            or any(each.HasField("g") for node in graph.node for each in node.attribute)
        ):
            raise InputError(
                f"it has loops, branches, functions or over {MAX_NODES:,} nodes, so it is no plain network."
            )
        inputs = [
            each for each in graph.input if each.name not in {tensor.name for tensor in graph.initializer}
        ]
        if len(inputs) != 1:
            raise InputError(f"it has {len(inputs)} inputs, and a plain network has one: the observation.")
        self.input, self.makers = inputs[0], {name: node for node in graph.node for name in node.output}
        self.varying = {self.input.name}
        for node in graph.node:
            if node.op_type != "Shape" and self.varying.intersection(node.input):
                self.varying.update(node.output)

    def run(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        """Every value of the graph, for one flat observation."""
        kind = self.input.type.tensor_type
        shape = [max(each.dim_value, 1) for each in kind.shape.dim]
        if np.prod(shape) != observation.size:
            raise InputError(
                f"its input has shape {shape}, and an observation has {observation.size} numbers. "
                "Export it for one observation of this environment."
            )
        feed = {
            self.input.name: observation.reshape(shape).astype(
                helper.tensor_dtype_to_np_dtype(kind.elem_type)
            )
        }
        try:
            with np.errstate(all="ignore"):
                return self.evaluator.run(None, feed, intermediate=True)  # type: ignore[return-value]
        except Exception as error:
            raise InputError(f"it cannot be run ({error}).") from None

    def stacks(self, values: dict[str, np.ndarray]) -> Iterator[Stack]:
        """For each output, the layers on the way back from it to the input. `values` are those of any one run."""
        for output in self.graph.output:
            bias: Any
            name, layers, activations, bias = output.name, list[Any](), set(), 0.0
            while name in self.varying and (node := self.makers.get(name)):
                constants = [values[each] for each in node.input if each and each not in self.varying]
                if node.op_type in ("Gemm", "MatMul") and constants and constants[0].ndim == 2:
                    weight = (
                        constants[0]
                        if any(each.name == "transB" and each.i for each in node.attribute)
                        else constants[0].T
                    )
                    layers.insert(0, (weight, np.zeros(len(weight)) + np.ravel(sum(constants[1:], bias))))
                bias = constants[0] if node.op_type == "Add" and constants else 0.0
                if layers and node.op_type in ACTIVATIONS:
                    activations.add(ACTIVATIONS[node.op_type])
                name = next(each for each in node.input if each in self.varying)
            is_a_value = output != self.graph.output[0] and values[output.name].size == 1  # a critic's
            if layers and len(activations) <= 1 and not is_a_value:
                yield Stack(layers, next(iter(activations), "relu"), output.name)

    def log_std(self) -> np.ndarray | None:
        """Of a Gaussian whose deviation is a weight of its own, if the exporter kept it."""
        found = [each for each in self.graph.initializer if each.name.endswith("log_std")]
        return onnx.numpy_helper.to_array(found[0]) if found else None
