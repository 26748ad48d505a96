"""One training run, from the user's arguments to a finished run folder."""

import time
from typing import Any

import torch

from bvcr.console import Reporter
from bvcr.files import StrPath
from bvcr.train.accel import ranks
from bvcr.train.accel.devices import choose_device, explained_out_of_memory, own_torch_state
from bvcr.train.config.choices import gather_choices
from bvcr.train.data.request import StrPaths, as_list
from bvcr.train.judge.scoring import measure, without_near_copies
from bvcr.train.judge.stage import judge
from bvcr.train.prepare import prepare
from bvcr.train.refine.stage import refine
from bvcr.train.runs import messages
from bvcr.train.runs.folder import Run
from bvcr.train.runs.order import Order, place_order
from bvcr.train.runs.report import ensure_report
from bvcr.train.runs.writing import opened_run, write_results
from bvcr.train.teachers.stage import teach


def train(
    *,
    target: StrPaths = None,
    source: StrPaths = None,
    data: StrPath | None = None,
    shots: int | None = None,
    labeled: StrPaths = None,
    splits: StrPath | None = None,
    out: StrPath | None = None,
    resume: bool | StrPath = False,
    device: str = "auto",
    config: StrPath | None = None,
    quiet: bool = False,
    reporter: Reporter | None = None,
    remember: bool = True,
    **settings: Any,
) -> Run:
    """Train a model, as bvcr-train does. Other keywords are settings, and win over `config`.

    Without `remember`, bvcr-export does not look for the run outside ./runs.
    Raises BvcrError, with a message for the user.
    """
    reporter = reporter or Reporter(quiet=quiet or not ranks.is_first())
    chosen_device, choices = choose_device(device, reporter), gather_choices(config, settings)
    images = {"source": as_list(source), "target": as_list(target), "labeled": as_list(labeled)}
    with ranks.joined(chosen_device), explained_out_of_memory(), own_torch_state(chosen_device):
        order = ranks.from_first(
            lambda: place_order(
                {**images, "data": data, "shots": shots, "splits": splits},
                choices,
                out=out,
                resume=resume,
                remember=remember,
                device=chosen_device.type,
                reporter=reporter,
            )
        )
        run = order.earlier if order.earlier and order.already_done else _run(order, chosen_device, reporter)
        if ranks.is_first():
            ensure_report(run, reporter)
            reporter.say(messages.closing(order.data, run))
    return run


def _run(order: Order, device: torch.device, reporter: Reporter) -> Run:
    started = time.monotonic()
    # An earlier release may have taken a name as a class that this one would doubt.
    confirmed = order.earlier.plan.classes if order.earlier else ()
    with (
        prepare(order.data, order.settings, device, reporter, confirmed=confirmed) as (prepared, held_out),
        opened_run(order, prepared, reporter) as run,
    ):
        reporter.say(messages.opening(order.data, prepared, run))

        teacher = teach(prepared)
        refined = refine(prepared, teacher, run.checkpoint_file, reporter)
        judgement = judge(prepared, teacher, refined.model, reporter)

        scored = without_near_copies(prepared, teacher, held_out)
        metrics = measure(prepared, teacher, refined, judgement, scored)
        metrics.update({"sample": order.data.is_sample, "seconds": round(time.monotonic() - started, 1)})
        ranks.from_first(lambda: write_results(run, prepared, teacher, refined, judgement, scored, metrics))
    return run
