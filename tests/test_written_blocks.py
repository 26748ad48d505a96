"""A ViT's blocks are written as ONNX without being traced, and must still be torch's."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from torch import nn

from bvcr.train.models.backbones import Backbone, Normalise
from bvcr.train.models.heads import LinearHead
from bvcr.train.models.model import Model
from bvcr_export.graph import halved, to_onnx

IMAGES = torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def vit(**options):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", img_size=32, depth=2, num_classes=0, **options)
    for weight in network.parameters():  # Biases start at 0 and scales at 1, which would hide a lost one.
        weight.data += 0.1 * torch.randn_like(weight)
    trunk = nn.Sequential(Normalise((0.5,) * 3, (0.5,) * 3), network)
    return Model(Backbone(trunk, nn.Identity(), 64, False), ["joint"], 5, LinearHead).requires_grad_(False)


def difference(graph, model):
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    logs = np.log(session.run(None, {"images": IMAGES.numpy()})[0])
    return np.abs(logs - model(IMAGES)[0].log().numpy()).max()


@pytest.mark.parametrize(
    ("options", "is_written"),
    [
        ({"init_values": 0.5}, True),
        ({"act_layer": "gelu_tanh"}, True),
        ({"qk_norm": True}, False),
        ({"act_layer": "quick_gelu"}, False),
    ],
)
def test_plain_blocks_are_written_in_standard_operators_and_others_traced(options, is_written):
    model = vit(**options)
    graph = to_onnx(model, IMAGES, "test_vit")
    assert any(".written." in node.name for node in graph.graph.node) == is_written
    assert [entry.domain for entry in graph.opset_import] == [""]
    assert difference(graph, model) < 1e-4


def test_fp16_has_fused_attention_and_norms():
    model = vit(init_values=0.5)
    graph = to_onnx(halved(model), IMAGES, "test_vit")
    fused = Counter(node.op_type for node in graph.graph.node if node.domain == "com.microsoft")
    assert fused == {"Attention": 2, "SkipLayerNormalization": 3}
    assert difference(graph, model) < 0.02
