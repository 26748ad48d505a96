"""An fp32 graph as int8, with ranges fixed from sample images."""

import contextlib
import io
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization

from bvcr.images import Pixels
from bvcr.logs import no_root_logs_from
from bvcr.model_card import INPUT_NAME, INT8_CONVOLUTIONS_KEY

_LAYERS_IN_A_BLOCK = 4


class _Samples:
    def __init__(self, images: Pixels) -> None:
        self._feeds = ({INPUT_NAME: image[None]} for image in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def to_int8(model: onnx.ModelProto, images: Pixels) -> onnx.ModelProto:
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
            _Samples(images),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot saturate the 16-bit sums of a CPU without VNNI.
            **_what_to_quantise(model.graph),
        )
        quantised = onnx.load(file)
    if _is_convolutional(model.graph):
        quantised.metadata_props.add(key=INT8_CONVOLUTIONS_KEY, value="true")
    return quantised


def _is_convolutional(graph: onnx.GraphProto) -> bool:
    counts = Counter(node.op_type for node in graph.node)
    return counts["Conv"] > counts["MatMul"]


def _what_to_quantise(graph: onnx.GraphProto) -> dict[str, Any]:
    """Heads, which are Gemm nodes, stay in fp32."""
    if _is_convolutional(graph):
        return {"op_types_to_quantize": ["Conv", "Add", "Relu", "MaxPool"]}
    # A transformer's residual stream has outliers that 8 bits cannot hold, so only its layers' inputs go.
    weights = {tensor.name for tensor in graph.initializer}
    layers = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    return {
        "op_types_to_quantize": ["MatMul"],
        "nodes_to_quantize": layers[_LAYERS_IN_A_BLOCK:],  # The first block would cause half the error.
        "extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
    }
