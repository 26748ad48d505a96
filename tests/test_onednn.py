import pytest
import timm
import torch

from bvcr.train.onednn import FastLinears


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
