from contextlib import nullcontext

import pytest
import timm
import torch
from torch import nn

from bvcr.train.accel.folded_norms import FoldedNorms
from bvcr.train.models.modes import batch_norms
from helpers import train_tiny


class AlsoReadsTheConvolution(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)

    def forward(self, images):
        return self.norm(outputs := self.convolution(images)) + outputs


def unsettled(network):
    torch.manual_seed(0)
    for norm in batch_norms(network):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.data.uniform_(0.5, 1.5)
    return network.double().eval(), torch.randn(4, 3, 64, 64).double()


def outputs_and_gradients(network, images, mode):
    with mode:
        outputs = network(images)
    return outputs, torch.autograd.grad(outputs.square().mean(), list(network.parameters()))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("make", "folded"),
    [
        (lambda: timm.create_model("resnet18"), 20),
        (lambda: timm.create_model("tf_mobilenetv3_small_075"), 34),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3, bias=True), nn.BatchNorm2d(4)), 1),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.BatchNorm2d(4)), 0),
        (lambda: nn.Sequential(twice := nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), twice), 0),
        (AlsoReadsTheConvolution, 0),
    ],
)
def test_outputs_and_gradients_stay_the_same(make, folded, training):
    network, images = unsettled(make())
    mode = FoldedNorms(network.train(training), lambda: network(images))
    assert len(mode) == folded
    torch.testing.assert_close(*(outputs_and_gradients(network, images, x) for x in (mode, nullcontext())))


@pytest.mark.parametrize(("frozen", "normalises"), [(True, False), (False, True)])
def test_a_step_with_frozen_statistics_has_no_normalisation_of_its_own(domains, frozen, normalises):
    with torch.profiler.profile() as profile:
        train_tiny("paper", data=domains, steps=1, frozen_statistics=frozen)
    assert any("batch_norm_backward" in event.key for event in profile.key_averages()) == normalises
