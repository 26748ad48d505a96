from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import timm
import torch

from bvcr.train.accel.onednn import FastLinears
from helpers import train_tiny


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
@pytest.mark.parametrize("name", ["test_vit", "swinv2_tiny_window8_256", "convnext_atto"])
def test_linear_layers_go_through_onednn_and_give_the_same_outputs(monkeypatch, name):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True})
    network = timm.create_model(name).eval()
    images = torch.randn(2, *network.pretrained_cfg["input_size"])
    with torch.no_grad():
        with torch.profiler.profile() as profile, FastLinears(network):
            actual = network(images)
        torch.testing.assert_close(actual, network(images), atol=1e-4, rtol=1e-4)
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}


@pytest.mark.parametrize(
    "operators",
    [
        SimpleNamespace(),
        Mock(_linear_pointwise=lambda x: x),
        Mock(_linear_pointwise=lambda *_: torch.ones(2)),
    ],
    ids=["gone", "other arguments", "another meaning"],
)
def test_a_torch_without_the_private_operators_still_trains(domains, run, tmp_path, monkeypatch, operators):
    monkeypatch.setenv("BVCR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_f": True})
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    assert train_tiny(data=domains).metrics["accuracy"] == run.metrics["accuracy"]
