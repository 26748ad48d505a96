"""A batch's answers as HTML. Every name passes through `text`."""

from collections.abc import Callable, Sequence

from bvcr import Prediction
from bvcr.markup import text
from bvcr_app.classifying.batches import Result
from bvcr_app.web import Regions, counted, from_value, options, value

_CARDS_ON_A_PAGE = 60
_FAILURES_SHOWN = 200
_MARKS: dict[str, Callable[[Prediction], bool]] = {
    "None of these": lambda answer: answer.verdict() == "unknown",
    "Uncertain": lambda answer: answer.verdict() == "uncertain",
    "Models disagree": lambda answer: len({opinion.label for opinion in answer.opinions}) > 1,
}
_KINDS = {"Confident": lambda answer: answer.verdict() == "sure", **_MARKS}


def batch_regions(results: Sequence[Result], total: int, label: str, kind: str, pages: int) -> Regions:
    """`label` and `kind` are the filters, as the page sent them."""
    answered = [result for result in results if not result.answer.error]
    failed = [result.answer for result in results if result.answer.error]
    wanted, is_of_kind = from_value(label), _KINDS.get(kind, lambda _: True)
    matching = [x for x in answered if wanted in ("", x.answer.label) and is_of_kind(x.answer)]
    shown = matching[: pages * _CARDS_ON_A_PAGE]
    # The menus do not change with the counts, which would close one that is open.
    classes = sorted({*(str(x.answer.label) for x in answered), *filter(None, [wanted])})
    count = f"{len(answered)} of {total} classified."
    if wanted or kind in _KINDS:
        count += f" {len(matching)} match the filters."
    download = f'<button data-do="download"{" disabled" * (len(results) < total)}>Download CSV</button>'
    return {
        "count": f'<p role="status">{count}</p>{_progress(len(results), total)}' if total else "",
        "class-filter": options([("", "All"), *((value(name), name) for name in classes)], label),
        "kind-filter": options([("", "All"), *((name, name) for name in _KINDS)], kind),
        "batch-actions": f'{download}<button data-do="clear">Clear</button>' if total else "",
        "failures": _failures(failed),
        "cards": "".join(map(_card, shown)),
        "more-cards": '<button data-do="more">Show more</button>' * (len(shown) < len(matching)),
    }


def _progress(done: int, total: int) -> str:
    return f'<progress value="{done}" max="{total}"></progress>' if done < total else ""


def _failures(failed: Sequence[Prediction]) -> str:
    rows = "".join(f"<li>{text(x.path)}: {text(x.error)}</li>" for x in failed[:_FAILURES_SHOWN])
    rest = "<li>The CSV lists the rest.</li>" * (len(failed) > _FAILURES_SHOWN)
    summary = f"<summary>{counted(len(failed), 'file')} could not be read</summary>"
    return f'<details class="problem">{summary}<ul>{rows}{rest}</ul></details>' if failed else ""


def _card(result: Result) -> str:
    answer = result.answer
    guesses = "".join(
        f'<div class="guess"><span class="name">{text(label)}</span>'
        f'<span class="share">{share:.1%}</span></div><div class="bar" style="width:{share:.1%}"></div>'
        for label, share in answer.top
    )
    opinions = "".join(
        f'<div class="opinion">{text(model)} model: {text(label)}, {share:.0%}</div>'
        for model, label, share in answer.opinions
        if len(answer.opinions) > 1
    )
    marks = "".join(
        f'<span class="mark">{mark}</span>' for mark, applies in _MARKS.items() if applies(answer)
    )
    return (
        f'<div class="card"><img alt="" loading="lazy" src="batch/pictures/{result.picture}">'
        f'<div class="answer"><div class="file">{text(answer.path)}</div>{guesses}'
        f'<div class="opinions">{opinions}</div>{marks}</div></div>'
    )
