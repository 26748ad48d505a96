"""Every method under every recipe gives the losses and answers that it gave when they were stored.

After a change that is meant to move them, store them again:
BVCR_STORE_SEEDED=1 pytest tests/test_seeded_runs.py
"""

import json
import os
import zlib

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from bvcr.train.refine import warm_start
from helpers import CHECKOUT, COLOURS, read_csv, save_noisy, train_tiny

STORED = CHECKOUT / "tests/stored/seeded_runs.json"
CASES = {
    **{
        f"{recipe} {method}": {"recipe": recipe, "method": method}
        for recipe in ("fast", "tune", "paper")
        for method in ("bvcr", "cmsda", "st", "fixmatch", "ent", "mme")
    },
    "fast, no labels": {"recipe": "fast", "shots": 0},
    "fast, no guide": {"recipe": "fast", "use_guide": False},
    "tune, a block each": {"recipe": "tune", "tuned_blocks": 1},
    "paper, validation": {"recipe": "paper", "validation_shots": 2, "teaching": "simultaneous", "seed": 1},
}


@pytest.fixture(scope="module")
def materials(tmp_path_factory):
    """Faint colours, so that no answer is certain, and weights that no release of timm can change."""
    root = tmp_path_factory.mktemp("seeded")
    for domain, (name, tint) in enumerate({"studio": 128, "field": np.array([140, 120, 128])}.items()):
        for label, (colour, rgb) in enumerate(COLOURS.items()):
            for number in range(32):
                cast = np.random.default_rng((domain, label, number)).normal(0, 8, 3)
                faint = tint + 0.2 * (np.array(rgb) - 128) + cast
                save_noisy(root / "data" / name / colour / f"{number}.png", faint, (domain, label, number))
    for backbone, options in {"test_vit": {"img_size": 32}, "test_resnet": {}}.items():
        weights = timm.create_model(backbone, **options).state_dict()
        for name, tensor in weights.items():
            noise = np.random.default_rng(zlib.crc32(name.encode())).normal(size=tensor.shape)
            if tensor.ndim > 1:
                tensor.copy_(torch.from_numpy(noise / tensor[0].numel() ** 0.5))
            else:
                tensor.fill_(name.endswith(("weight", "gamma", "running_var")))
        safetensors.torch.save_file(weights, root / f"{backbone}.safetensors")
    return root


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_the_stored_losses_and_answers(materials, monkeypatch, case):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)  # Plain fp32 on any processor.
    monkeypatch.setattr(warm_start, "_PENALTY", 3e-4)  # So that the fit converges, whatever the rounding.
    options = CASES[case] | {"steps": 3, "batch_size": 8, "pool_batch_size": 8, "threshold": 0.4}
    weights = materials / f"test_{'resnet' if options['recipe'] == 'paper' else 'vit'}.safetensors"
    run = train_tiny(data=materials / "data", weights=weights, **options)
    answers = read_csv(run.predictions_file)[::8]
    found = {
        "losses": [float(row["loss"]) for row in read_csv(run.path / "history.csv")],
        "labels": " ".join(row["label"] for row in answers),
        "confidences": [float(row["confidence"]) for row in answers],
        "baseline": run.metrics["baseline_accuracy"],
        "estimate": run.metrics["estimate"] and run.metrics["estimate"]["accuracy"],
    }
    if os.environ.get("BVCR_STORE_SEEDED"):
        stored = json.loads(STORED.read_text()) | {case: found}
        STORED.write_text("{\n" + ",\n".join(f'"{x}": {json.dumps(stored[x])}' for x in stored) + "\n}\n")
        pytest.skip("stored")
    expected = json.loads(STORED.read_text())[case]
    assert found.pop("labels") == expected.pop("labels")
    for name in expected:  # Processors round differently, and L-BFGS magnifies that.
        assert found[name] == (expected[name] and pytest.approx(expected[name], abs=1e-3, rel=2e-3)), name
