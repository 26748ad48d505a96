"""report.html: whether to trust a run, on one page that needs no network."""

from collections.abc import Mapping
from importlib import resources
from typing import Any

import torch

from bvcr.files import replacing
from bvcr.markup import text
from bvcr.train.data.task import Task
from bvcr.train.fitting import Fitted
from bvcr.train.inputs import Inputs
from bvcr.train.report import sections
from bvcr.train.run_folder import Run

_SECTIONS = (
    sections.summary,
    sections.training,
    sections.reliability,
    sections.classes,
    sections.confusions,
    sections.maps,
    sections.least_certain,
)
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{style}</style>
<h1>{title}</h1><p class="note">{facts}</p>
{body}
</html>
"""


def write_report(
    run: Run,
    task: Task,
    held_out: Mapping[str, int],
    inputs: Inputs,
    fitted: Fitted,
    metrics: Mapping[str, Any],
) -> None:
    truth = torch.tensor([held_out.get(path, -1) for path in task.pool])
    confidence, answers = fitted.probabilities.max(dim=1)
    found = sections.Findings(task, inputs, fitted, metrics, confidence, answers, truth)
    plan = run.plan
    page = _PAGE.format(
        title=text(
            " → ".join(" + ".join(x.name for x in side) for side in (plan.data.sources, plan.data.targets))
        ),
        facts=text(
            f"{plan.settings.method}, recipe {plan.settings.recipe}, on {plan.settings.backbone}. "
            f"{len(task.classes)} classes; {len(task.source)} source, {len(task.labelled)} labelled target "
            f"and {len(task.pool)} unlabelled images."
        ),
        style=resources.files(__name__).joinpath("style.css").read_text(),
        body="\n".join(section(found) for section in _SECTIONS),
    )
    with replacing(run.report_file) as draft:
        draft.write_text(page, encoding="utf-8")
