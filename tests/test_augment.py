import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from bvcr.train.features.augment import BVCR, CMSDA, GREY, cutout, geometry, make_view, recolour, warp

PICTURE = Image.fromarray(np.random.default_rng(0).integers(30, 220, (64, 64, 3), dtype=np.uint8))
PILLOW_AT_LEVEL_THREE_QUARTERS = {
    "identity": lambda image: image,
    "autocontrast": ImageOps.autocontrast,
    "invert": ImageOps.invert,
    "equalize": ImageOps.equalize,
    "solarize": lambda image: ImageOps.solarize(image.point(lambda value: min(255, value + 82)), 128),
    "posterize": lambda image: ImageOps.posterize(image, 5),
    "colour": lambda image: ImageEnhance.Color(image).enhance(1.45),
    "brightness": lambda image: ImageEnhance.Brightness(image).enhance(1.45),
    "sharpness": lambda image: ImageEnhance.Sharpness(image).enhance(1.45),
}
CMSDA_DIFFERENCES = {
    "autocontrast": lambda image: ImageOps.autocontrast(image, cutoff=0.75),
    "solarize": lambda image: ImageOps.solarize(image, 192),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.45),
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(("policy", "differences"), [(BVCR, {}), (CMSDA, CMSDA_DIFFERENCES)])
def test_each_image_of_a_batch_gets_its_own_operation_as_pillow_does_it(policy, differences):
    pillow = PILLOW_AT_LEVEL_THREE_QUARTERS | differences
    assert set(pillow) == {"identity", *policy.photometric}
    images = torch.tensor(np.array(PICTURE)).permute(2, 0, 1).float().repeat(len(pillow), 1, 1, 1)
    choices = torch.tensor([policy.operations.index(name) for name in pillow])
    recolour(images, choices, torch.full((len(pillow),), 0.75), policy)
    for (name, operation), image in zip(pillow.items(), images, strict=True):
        assert np.abs(image.permute(1, 2, 0).numpy() - np.array(operation(PICTURE))).max() <= 1.5, name


def test_cmsdas_weak_view_only_flips():
    pixels = torch.tensor(np.array(PICTURE)).repeat(20, 1, 1, 1)
    views = make_view(pixels, "weak", seeded(), CMSDA).round().byte().unique(dim=0)
    assert torch.equal(views, torch.stack([pixels[0], pixels[0].flip(1)]).unique(dim=0))


@pytest.mark.parametrize(
    ("name", "moved_to"),
    [
        ("identity", (20, 10)),
        ("translate_x", (20 - 33, 10)),
        ("translate_y", (20, 10 - 33)),
        ("shear_x", (20 - 0.3 * 10, 10)),
        ("shear_y", (20, 10 - 0.3 * 20)),
        ("rotate", (20 * 0.866 + 10 * 0.5, 10 * 0.866 - 20 * 0.5)),
    ],
)
def test_geometric_operations_reach_the_limits_of_table_10(name, moved_to):
    image = torch.full((1, 1, 100, 100), GREY)
    image[..., 59:61, 69:71] = 255  # 20 right of the centre, and 10 below.
    spot = (
        warp(image, geometry(torch.tensor([BVCR.operations.index(name)]), torch.ones(1), BVCR))[0, 0] - GREY
    )
    offsets = torch.arange(100) - 49.5
    centre = [float(spot.sum(dim=axis) @ offsets / spot.sum()) for axis in (0, 1)]
    assert centre == pytest.approx(moved_to, abs=0.2)


def test_cutout_greys_a_different_square_in_each_image():
    grey = cutout(torch.zeros(50, 3, 64, 64), torch.rand(3, 50, generator=seeded()), 0.5)[:, 0] == GREY
    assert 0 < grey.sum(dim=(1, 2)).max() <= 32 * 32
    assert len(grey.unique(dim=0)) > 40


@pytest.mark.parametrize("view", ["weak", "strong"])
def test_views_differ_between_images_and_repeat_with_the_seed(view):
    copies = torch.tensor(np.array(PICTURE)).repeat(32, 1, 1, 1)
    views = make_view(copies, view, seeded())
    assert views.shape == copies.shape
    assert -0.01 < views.min() < views.max() < 255.01
    assert len(views.unique(dim=0)) == 32
    assert torch.equal(views, make_view(copies, view, seeded()))


def test_the_weak_view_flips_about_half():
    dark_left = torch.zeros(200, 16, 16, 3, dtype=torch.uint8)
    dark_left[:, :, 8:] = 255
    assert 70 < (make_view(dark_left, "weak", seeded())[:, 8, 2, 0] > 128).sum() < 130
