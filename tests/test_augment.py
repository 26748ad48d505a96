import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from bvcr.train.augment import GREY, OPERATIONS, cutout, geometry, make_view, recolour, warp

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


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_each_image_of_a_batch_gets_its_own_operation_as_pillow_does_it():
    names = list(PILLOW_AT_LEVEL_THREE_QUARTERS)
    images = torch.tensor(np.array(PICTURE)).permute(2, 0, 1).float().repeat(len(names), 1, 1, 1)
    recolour(
        images, torch.tensor([OPERATIONS.index(name) for name in names]), torch.full((len(names),), 0.75)
    )
    for name, image in zip(names, images, strict=True):
        expected = np.array(PILLOW_AT_LEVEL_THREE_QUARTERS[name](PICTURE))
        assert np.abs(image.permute(1, 2, 0).numpy() - expected).max() <= 1.5, name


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
    spot = warp(image, geometry(torch.tensor([OPERATIONS.index(name)]), torch.ones(1)))[0, 0] - GREY
    offsets = torch.arange(100) - 49.5
    centre = [float(spot.sum(dim=axis) @ offsets / spot.sum()) for axis in (0, 1)]
    assert centre == pytest.approx(moved_to, abs=0.2)


def test_cutout_greys_a_different_square_in_each_image():
    grey = cutout(torch.zeros(50, 3, 64, 64), seeded())[:, 0] == GREY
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
