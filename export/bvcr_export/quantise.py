"""An fp32 graph as int8, with ranges fixed from sample images."""

import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import InferenceSession, quantization

from bvcr.console import Reporter
from bvcr.images import Pixels
from bvcr.logs import no_root_logs_from
from bvcr.model_card import INPUT_NAME, INT8_CONVOLUTIONS_KEY

_LAYERS_IN_A_BLOCK = 4
_PROBE_IMAGES = 4
_LARGEST_ERROR = 0.1


class _Samples:
    def __init__(self, images: Pixels, reporter: Reporter) -> None:
        self._feeds = (
            {INPUT_NAME: x[None]} for x in reporter.track(images, "Finding the ranges", len(images))
        )

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def to_int8(model: onnx.ModelProto, images: Pixels, reporter: Reporter | None = None) -> onnx.ModelProto:
    """Ranges found at run time would make an image's answer depend on its neighbours in the batch."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.redirect_stdout(io.StringIO()),
        no_root_logs_from("onnxruntime"),
    ):
        onnx.save(model, full := Path(scratch, "fp32.onnx"))  # Older quantisers spoil a model in memory.
        quantization.quantize_static(
            full,
            file := Path(scratch, "int8.onnx"),
            _Samples(images, reporter or Reporter(quiet=True)),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot saturate the 16-bit sums of a CPU without VNNI.
            **_what_to_quantise(model, images),
        )
        quantised = onnx.load(file)
    if _is_convolutional(model.graph):
        quantised.metadata_props.add(key=INT8_CONVOLUTIONS_KEY, value="true")
    return quantised


def _is_convolutional(graph: onnx.GraphProto) -> bool:
    counts = Counter(node.op_type for node in graph.node)
    return counts["Conv"] > counts["MatMul"]


def _what_to_quantise(model: onnx.ModelProto, images: Pixels) -> dict[str, Any]:
    """Heads, which are Gemm nodes, stay in fp32."""
    if _is_convolutional(graph := model.graph):
        return {"op_types_to_quantize": ["Conv", "Add", "Relu", "MaxPool"]}
    # A transformer's residual stream has outliers that 8 bits cannot hold, so only its layers' inputs go.
    weights = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    layers = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    layers = layers[_LAYERS_IN_A_BLOCK:]  # The first block would cause half the error.
    errors = _rounding_errors(model, layers, images[:_PROBE_IMAGES])
    return {
        "op_types_to_quantize": ["MatMul"],
        "nodes_to_quantize": [layer.name for layer in layers if errors[layer.name] < _LARGEST_ERROR],
        "extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
    }


def _rounding_errors(
    model: onnx.ModelProto, layers: list[onnx.NodeProto], images: Pixels
) -> dict[str, float]:
    """How far 8-bit inputs move each layer's output for a typical token, which a few huge ones can drown."""
    probe, inputs = onnx.ModelProto(), [layer.input[0] for layer in layers]
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(inputs))
    session = InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    errors = {}
    for layer, values in zip(layers, session.run(inputs, {INPUT_NAME: images}), strict=False):
        step, weight = max(np.ptp(values), 1e-9) / 255, onnx.numpy_helper.to_array(weights[layer.input[1]])
        tokens = values.reshape(-1, values.shape[-1])[::7]
        moved, exact = (
            np.linalg.norm(x @ weight, axis=1) for x in (np.rint(tokens / step) * step - tokens, tokens)
        )
        errors[layer.name] = float(np.median(moved / exact.clip(min=1e-9)))
    return errors
