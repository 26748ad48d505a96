"""All that the report shows, read back from a finished run."""

import math
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from bvcr.results import read_table
from bvcr.scores import Scores
from bvcr.train.judge.metrics import Metrics
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.runs.findings import Findings
from bvcr.train.runs.folder import Plan, Run


@dataclass(frozen=True)
class Stored:
    plan: Plan
    metrics: Metrics
    findings: Findings
    pool: list[str]
    truth: Tensor
    """(pool,); -1 where there is no held-out label."""
    labelled: Tensor
    """The class of each labelled target image."""
    history: dict[str, list[float]]
    doubts: list[dict[str, str]]
    unknown_groups: list[list[str]]

    @classmethod
    def read(cls, run: Run) -> Self:
        plan, steps = run.plan, read_table(run.history_file)
        index = {name: number for number, name in enumerate(plan.classes)}

        def labels(file: Path) -> dict[str, int]:
            return {row["path"]: index[row["label"]] for row in read_table(file) if row["label"] in index}

        pool, held_out = [row["path"] for row in read_table(run.predictions_file)], labels(run.held_out_file)
        grouped = read_table(run.unknown_groups_file) if run.unknown_groups_file.exists() else []
        return cls(
            plan,
            run.metrics,
            Findings(**read_tensors(run.findings_file)),
            pool,
            truth=torch.tensor([held_out.get(path, -1) for path in pool]),
            labelled=torch.tensor(list(labels(run.labels_file).values()), dtype=torch.long),
            history={name: [float(row[name] or math.nan) for row in steps] for name in next(iter(steps), ())},
            doubts=run.doubts,
            unknown_groups=[[x["path"] for x in rows] for _, rows in groupby(grouped, itemgetter("group"))],
        )

    @property
    def answers(self) -> Tensor:
        return self.findings.top_classes[:, 0]

    @property
    def confidence(self) -> Tensor:
        return self.findings.top_shares[:, 0]

    @property
    def scored(self) -> Tensor:
        return self.truth >= 0

    @property
    def scores(self) -> Scores | None:
        parts = (x[self.scored].numpy() for x in (self.answers, self.confidence, self.truth))
        return Scores(*parts) if self.scored.any() else None
