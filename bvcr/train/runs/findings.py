"""What a run stores for its report, beside its tables, so that the report needs no model."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.judge.stage import Judgement
from bvcr.train.models.model import Model, branch_logits
from bvcr.train.prepared import Prepared

_MAP_SOURCE, _MAP_POOL = 150, 400


class Findings(NamedTuple):
    """The pool is in the order of predictions.csv."""

    top_classes: Tensor
    """(pool, 2)"""
    top_shares: Tensor
    """(pool, 2)"""
    baseline_answers: Tensor
    """(pool,), or empty where no image had a label."""
    map_source_labels: Tensor
    """The first points of the maps are these source images."""
    map_positions: Tensor
    """The others are these places in the pool."""
    map_before: Tensor
    """(points, width): the frozen backbone's features."""
    map_after: Tensor
    """(points, any): the trained backbone's features or, if it was frozen, the class scores."""


@torch.no_grad()
def gather_findings(prepared: Prepared, model: Model, judgement: Judgement, order: Tensor) -> Findings:
    """`order` lists the pool's positions as predictions.csv has them."""
    rows, feed = prepared.pictured(prepared.rows), prepared.outputs_of(model.trunk)
    source = rows.source[:_MAP_SOURCE]  # Rows are in content order, so the first are a fair sample.
    shown = torch.cat([source, rows.pool[:_MAP_POOL]])

    def adapted(batch: Tensor) -> Tensor:
        outputs = feed(batch, "original", torch.Generator())
        if not prepared.settings.frozen:
            return torch.cat(
                [branch.get_submodule("upper")(outputs) for branch in model.branches.values()], 1
            )
        logits = branch_logits(model.branches, outputs).mean(dim=0)
        return logits - logits.mean(dim=1, keepdim=True)

    probabilities, baseline = judgement.probabilities[order], judgement.baseline_probabilities
    shares, classes = probabilities.sort(dim=1, descending=True, stable=True)
    return Findings(
        top_classes=classes[:, :2],
        top_shares=shares[:, :2],
        baseline_answers=order[:0] if baseline is None else baseline[order].argmax(dim=1),
        map_source_labels=rows.labels[source],
        map_positions=order.argsort()[:_MAP_POOL],
        map_before=prepared.features.original[shown].half(),
        map_after=F.normalize(torch.cat([adapted(batch).cpu() for batch in shown.split(32)]), dim=1).half(),
    )
