"""Views that would destroy a label are found, and not used."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from bvcr.train.features.augment import BVCR, draw, make_view
from bvcr.train.features.safe_views import most_confusable
from helpers import train_tiny

SHAPES = {
    "left": [(-1, 0), (1, -1), (1, 1)],
    "right": [(1, 0), (-1, -1), (-1, 1)],
    "up": [(0, -1), (-1, 1), (1, 1)],
    "down": [(0, 1), (-1, -1), (1, -1)],
}


def draw_arrows(*names):
    rng = np.random.default_rng(0)
    for domain, paper in {"studio": 240, "field": 190}.items():
        for name in names:
            (folder := Path("data", domain, name)).mkdir(parents=True)
            for number in range(20):
                image, centre = Image.new("L", (32, 32), paper), rng.uniform(14, 18, 2)
                corners = centre + rng.uniform(9, 12) * np.array(SHAPES[name])
                ImageDraw.Draw(image).polygon(corners.ravel().tolist(), int(rng.integers(60)))
                image.save(folder / f"{number}.png")


@pytest.mark.parametrize(("names", "is_unsafe"), [(("left", "right"), True), (("up", "down"), False)])
def test_flips_are_left_out_only_where_they_change_the_class(names, is_unsafe, capsys):
    draw_arrows(*names)
    metrics = train_tiny("tune", quiet=False).metrics
    assert (
        ("flip" in metrics["unsafe_views"]) == ("were not used: flip" in capsys.readouterr().err) == is_unsafe
    )


def test_the_paper_recipe_keeps_the_published_views():
    draw_arrows("left", "right")
    assert train_tiny("paper", steps=1).metrics["unsafe_views"] == []


def test_where_colour_is_the_class_what_erases_it_is_left_out(domains):
    unsafe = set(train_tiny("tune", data=domains, steps=1).metrics["unsafe_views"])
    assert "equalize" in unsafe
    assert not unsafe & {"flip", "rotate", "sharpness"}


def test_what_is_left_out_is_never_drawn():
    policy, generator = replace(BVCR, unsafe=("flip", "shear", "invert")), torch.Generator().manual_seed(0)
    drawn = {policy.operations[number] for number in draw(500, generator, policy).choices.unique()}
    assert set(policy.operations) - drawn == {"shear_x", "shear_y", "invert"}
    brighter_to_the_right = torch.arange(0, 256, 8, dtype=torch.uint8)[:, None].expand(50, 32, 32, 3)
    views = make_view(brighter_to_the_right, "weak", generator, policy)
    assert (views[:, 16, 4] < views[:, 16, -4]).all()


def test_of_many_classes_those_that_look_alike_are_tried():
    means = torch.eye(40)
    means[39] = means[38] + 0.1 * means[39]
    labels = torch.arange(40).repeat(20)
    tried = labels[most_confusable(means[labels], labels, 40)].bincount(minlength=40)
    assert (tried[38], tried[39], tried.sum()) == (12, 12, 192)
