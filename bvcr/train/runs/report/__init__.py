"""report.html: whether to trust a run, on one page that needs no network."""

from importlib import resources

from bvcr.console import Reporter
from bvcr.files import replacing
from bvcr.markup import text
from bvcr.train.runs.folder import Run
from bvcr.train.runs.report import sections
from bvcr.train.runs.report.stored import Stored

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
    page = _PAGE.format(
        title=text(
            " → ".join(" + ".join(x.name for x in side) for side in (plan.data.sources, plan.data.targets))
        ),
        facts=text(
            f"{plan.settings.method}, recipe {plan.settings.recipe}, on {plan.settings.backbone}. "
            f"{len(plan.classes)} classes; {images['source']} source images, {images['labeled']} labelled "
            f"target images, and {images['pool']} unlabelled ones: the pool. S+T is a linear classifier "
            "that learns from the source and target labels alone, on the frozen backbone."
        ),
        style=resources.files(__name__).joinpath("style.css").read_text(),
        body="\n".join(section(found) for section in _SECTIONS),
    )
    with replacing(run.report_file) as draft:
        draft.write_text(page, encoding="utf-8")
