"""report.html: whether to trust a run, on one page that needs no network."""

from bvcr.console import Reporter
from bvcr.files import replacing
from bvcr.pages import page
from bvcr.train.runs.folder import Run
from bvcr.train.runs.report import sections
from bvcr.train.runs.report.stored import Stored

_SECTIONS = (
    sections.summary,
    sections.doubted_labels,
    sections.unknown_groups,
    sections.training,
    sections.reliability,
    sections.classes,
    sections.confusions,
    sections.maps,
    sections.least_certain,
)


def ensure_report(run: Run, reporter: Reporter) -> None:
    """Draws the report of a finished run that lacks one. Its failure costs nothing else."""
    if run.report_file.exists() or not run.findings_file.exists():
        return
    try:
        write_report(run)
    except Exception as error:
        reporter.say(
            f"The model is ready, but its report failed: {error}\nTo try again: {run.resume_command}"
        )


def write_report(run: Run) -> None:
    found = Stored.read(run)
    plan, images = found.plan, found.metrics["images"]
    sources = [plan.settings.from_run] if plan.settings.from_run else plan.data.sources
    title = " → ".join(" + ".join(x.name for x in side) for side in (sources, plan.data.targets) if side)
    facts = (
        f"{plan.settings.method}, recipe {plan.settings.recipe}, on {plan.settings.backbone}. "
        f"{len(plan.classes)} classes; {images['source']} source images, {images['labeled']} labelled "
        f"target images, and {images['pool']} unlabelled ones: the pool. S+T is a linear classifier "
        "that learns from the source and target labels alone, on the frozen backbone."
    )
    content = page(title, facts, (section(found) for section in _SECTIONS))
    with replacing(run.report_file) as draft:
        draft.write_text(content, encoding="utf-8")
