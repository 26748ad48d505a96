"""A torch model as one self-contained ONNX graph."""

import copy
import warnings

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor

from bvcr import BvcrError
from bvcr.logs import only_errors_from
from bvcr.model_card import (
    BRANCHES_OUTPUT_NAME,
    INPUT_NAME,
    INT8_CONVOLUTIONS_KEY,
    OUTPUT_NAME,
    SEEN_IMAGES_KEY,
    UNKNOWN_OUTPUT_NAME,
    ModelCard,
)
from bvcr.train.models.model import Model
from bvcr_export.blocks import blocks_set_aside, write_blocks

OPSET = 20
_MAX_BYTES = 2_000_000_000  # Protobuf's limit for one file, less room for the graph.


def to_onnx(model: Model, images: Tensor, backbone: str) -> onnx.ModelProto:
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MAX_BYTES:
        raise BvcrError("The weights pass ONNX's limit of 2 GB for one file. Train on a smaller backbone.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            only_errors_from("torch.onnx", "onnxscript", "onnx_ir"),
            blocks_set_aside(model) as stacks,
        ):
            program = torch.onnx.export(
                model,
                (images[:2].clone(),),  # An example batch of 1 would freeze the batch size.
                input_names=[INPUT_NAME],
                output_names=[
                    OUTPUT_NAME,
                    BRANCHES_OUTPUT_NAME,
                    *([UNKNOWN_OUTPUT_NAME] if model.unknown else []),
                ],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise BvcrError(f"PyTorch cannot export the backbone {backbone}: {reason}") from error
    assert program is not None
    write_blocks(program.model, stacks)
    ClearMetadataAndDocStringPass()(program.model)  # Each node carries a stack trace, with local paths.
    return program.model_proto


def halved(model: Model) -> Model:
    """A copy whose backbone is fp16. The heads cost nothing, and stay in fp32."""
    model = copy.deepcopy(model)
    model.trunk.half()
    for branch in model.branches.values():
        branch.get_submodule("upper").half()
    return model


def with_card(graph: onnx.ModelProto, card: ModelCard, seen_images: str | None = None) -> bytes:
    marks = {entry.key: entry.value for entry in graph.metadata_props if entry.key == INT8_CONVOLUTIONS_KEY}
    marks |= {SEEN_IMAGES_KEY: seen_images} if seen_images else {}
    onnx.helper.set_model_props(graph, card.to_metadata() | marks)
    return graph.SerializeToString()
