"""Whether adapting was worth it, and whether more labels would be."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.judge.estimate import estimate_accuracy
from bvcr.train.judge.outlook import Outlook
from bvcr.train.judge.worth import estimate_gain
from bvcr.train.runs import messages
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.logistic import fit_source_and_target
from helpers import COLOURS, command, flat_pile, tiny_flags

TRUTH = torch.arange(900) % 6
ROWS = Rows(*torch.arange(900).split([60, 36, 804]), TRUTH.where(torch.arange(900) < 96, -1), 6)


def features(noise):
    drawn = torch.randn(900, 32, generator=torch.Generator().manual_seed(0))
    return F.normalize(torch.eye(32)[TRUTH] + noise * drawn, dim=1)


@pytest.mark.parametrize(
    ("teachers_noise", "baselines_noise", "outcome"),
    [(0.1, 0.6, "was worth it"), (0.1, 0.1, "is not shown to help"), (0.7, 0.1, "did harm")],
)
def test_the_gain_is_estimated_without_the_pools_labels(teachers_noise, baselines_noise, outcome):
    teacher, frozen = guide(features(teachers_noise), None, ROWS), features(baselines_noise)
    taught = teacher.probabilities[ROWS.pool]
    baseline = fit_source_and_target(frozen, ROWS).logits(frozen[ROWS.pool]).argmax(dim=1)
    outlook = Outlook.of(taught, taught, 0)
    gain = estimate_gain(frozen, baseline, teacher, ROWS, outlook, estimate_accuracy(teacher, ROWS, outlook))
    ours, theirs = (
        100 * float((x == TRUTH[ROWS.pool]).float().mean()) for x in (taught.argmax(dim=1), baseline)
    )
    assert gain["low"] <= ours - theirs <= gain["high"]
    assert outcome in messages.worth(gain)[0]


@pytest.mark.parametrize(("noise", "advice"), [(0.1, "unlikely to help"), (0.6, "are likely to help")])
def test_more_labels_are_advised_where_the_answers_hang_on_them(noise, advice):
    assert advice in messages.more_labels(100 * guide(features(noise), None, ROWS).unsteadiness)


def test_a_flat_target_is_told_both(domains):
    flat_pile(domains / "field", Path("pile"))
    Path("few.csv").write_text(
        "path,label\n" + "".join(f"{x}{n}.png,{x}\n" for x in COLOURS for n in range(3))
    )
    said = command(
        "bvcr-train", f"--source={domains / 'studio'}", "--target=pile", "--labeled=few.csv", *tiny_flags()
    )
    assert "From the labels alone (S+T), an estimated" in said.stderr
    assert "More labels are unlikely to help" in said.stderr
    assert "estimated for S+T" in next(Path().glob("runs/*/report.html")).read_text()
