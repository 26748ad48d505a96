"""fp16 and int8 export."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from bvcr import BvcrError, Classifier
from bvcr.model_card import INT8_CONVOLUTIONS_KEY
from bvcr_export import export, exporter, quantise
from helpers import train_tiny


@pytest.fixture(scope="module")
def runs(run, domains, tmp_path_factory):
    rates = {"steps": 40, "learning_rate": 3e-3, "head_learning_rate": 3e-3, "batch_size": 4}
    return {
        "fast": run,
        "tune": train_tiny("tune", data=domains, out=tmp_path_factory.mktemp("tune"), tuned_blocks=1),
        "paper": train_tiny("paper", data=domains, out=tmp_path_factory.mktemp("paper"), **rates),
    }


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", np.float16), ("int8", np.int8)])
@pytest.mark.parametrize("recipe", ["fast", "tune", "paper"])
def test_a_smaller_model_agrees_and_ignores_its_neighbours(runs, domains, recipe, precision, dtype, capsys):
    exported = export("small.onnx", runs[recipe], precision=precision)
    said = capsys.readouterr()
    assert said.out == ""
    assert all(part in said.err for part in ("MB against", "images a second", "agrees with fp32"))
    assert os.listdir() == ["small.onnx"]
    assert exported.comparison.agreement > 97
    assert exported.comparison.megabytes[1] < 0.65 * exported.comparison.megabytes[0]

    tensors = [numpy_helper.to_array(tensor) for tensor in onnx.load("small.onnx").graph.initializer]
    share = 0.6 if precision == "int8" and recipe != "paper" else 0.8  # A ViT's ends stay in fp32.
    assert sum(x.size for x in tensors if x.dtype == dtype) > share * sum(x.size for x in tensors)
    if precision == "int8":
        # Two products of a uint8 and a weight must fit in 16 bits, or processors without VNNI saturate.
        assert 2 * 255 * max(np.abs(x.astype(int)).max() for x in tensors if x.dtype == np.int8) < 2**15

    alone, together = (Classifier("small.onnx", batch_size=size, device="cpu") for size in (1, 50))
    assert alone.card.provenance["precision"] == precision
    metadata = {entry.key for entry in onnx.load("small.onnx").metadata_props}
    assert (INT8_CONVOLUTIONS_KEY in metadata) == ((recipe, precision) == ("paper", "int8"))
    expected = [answer.confidence for answer in alone.predict(domains)]
    assert [answer.confidence for answer in together.predict(domains)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("damage", [-1, np.nan])
def test_a_clearly_worse_model_is_refused_without_reading_a_label(own_domains, monkeypatch, damage):
    def damaged(graph, *_):
        for tensor in graph.graph.initializer:
            if list(tensor.dims) == [3, 64]:  # The heads.
                tensor.CopyFrom(numpy_helper.from_array(damage * numpy_helper.to_array(tensor), tensor.name))
        return graph

    monkeypatch.setattr(exporter, "to_int8", damaged)
    run = train_tiny(data=own_domains)
    (run.path / "held_out.csv").unlink()
    Path("model.onnx").write_text("earlier")
    with pytest.raises(BvcrError, match="int8 is clearly worse"):
        export("model.onnx", run, precision="int8", quiet=True)
    assert Path("model.onnx").read_text() == "earlier"


def test_the_threshold_for_no_class_follows_the_rounding(domains, run, model_file, monkeypatch):
    def inflated(graph, *_):
        (typical,) = (x for x in graph.graph.initializer if x.name == "unknown.typical")
        typical.CopyFrom(
            numpy_helper.from_array(np.float32(0.5) * numpy_helper.to_array(typical), typical.name)
        )
        return graph

    monkeypatch.setattr(exporter, "to_int8", inflated)
    rough = export("model.onnx", run, precision="int8", quiet=True).path
    exact, shifted = (
        sum(x.unknown for x in Classifier(file).predict(domains / "field")) for file in (model_file, rough)
    )
    assert abs(exact - shifted) <= 2


def test_a_layer_with_a_few_huge_tokens_stays_in_fp32():
    spike = np.where(np.arange(256) == 1, 1000, 1).astype(np.float32)[:, None]
    nodes = [
        helper.make_node("Cast", ["images"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Reshape", ["floats", "shape"], ["x0"]),
        *(helper.make_node("MatMul", [f"x{n}", "weight"], [f"x{n + 1}"], f"plain{n}") for n in range(5)),
        helper.make_node("Mul", ["x5", "spike"], ["spiked"]),
        helper.make_node("MatMul", ["spiked", "weight"], ["out"], "after the spike"),
    ]
    constants = {"shape": np.array([-1, 256, 3]), "weight": np.eye(3, dtype=np.float32), "spike": spike}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, [None, 16, 16, 3])],
        [helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    images = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)
    assert quantise._what_to_quantise(model, images)["nodes_to_quantize"] == ["plain4"]


def test_int8_is_not_offered_for_the_small_model(run, monkeypatch):
    monkeypatch.setitem(exporter.MODEL_SIZES, "small", "test_vit")
    with pytest.raises(BvcrError, match="int8 is not offered for the small model"):
        export("model.onnx", run, precision="int8", quiet=True)


def test_calibration_needs_the_target_images(own_domains):
    run = train_tiny(data=own_domains)
    own_domains.rename("elsewhere")
    with pytest.raises(BvcrError, match=r"field.*cannot be read.*export in fp32"):
        export("model.onnx", run, precision="int8", quiet=True)
