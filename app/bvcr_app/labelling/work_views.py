"""The four ways to work on the labels, as HTML. Every name passes through `text`."""

import os
from collections import Counter

from bvcr.folders import NO_CLASS
from bvcr.markup import text
from bvcr.train.labelling.survey import GUESSES
from bvcr_app.labelling.ledger import SKIPPED, UNLABELLED
from bvcr_app.labelling.project import token
from bvcr_app.labelling.seats import Seat, spoken
from bvcr_app.labelling.studio import Studio
from bvcr_app.web import Regions, from_value, options, value

_HAND = 4  # The page shows the next at once, and does not wait for a save.
_SHEET = 12
_SHEET_GUESSES = 3
_GALLERY_PAGE = 48
_DOUBTED = "doubted"


def image(name: str, size: str = "small") -> str:
    return f'<img alt="" src="labels/pictures/{size}/{token(name)}">'


def _file(name: str) -> str:
    return f'<p class="file" title="{text(name)}">{text(os.path.basename(name))}</p>'


def _attributes(studio: Studio, name: str) -> str:
    return f'data-image="{token(name)}" data-was="{value(studio.ledger.state(name))}"'


def _choice(state: str, caption: str, key: str = "") -> str:
    hint = f' data-key="{key}"' if key else ""
    return f'<button data-label="{value(state)}"{hint}>{text(caption)}</button>'


def _nothing_to_offer(studio: Studio) -> str:
    if not any(map(studio.is_open, studio.images)):
        return '<p class="empty">Every image is labelled or skipped. Press Train the model.</p>'
    reason = (
        "The first suggestions are on their way." if studio.job.busy else "The rest are open in another tab."
    )
    return f'<p class="empty">{reason}</p>'


def one_by_one(studio: Studio, seat: Seat, _chosen: str, _pages: int) -> Regions:
    def offer(name: str) -> str:
        likely = studio.guesses(name) or studio.ledger.classes[:GUESSES]
        guesses = (_choice(guess, guess, str(rank)) for rank, guess in enumerate(likely, 1))
        return (
            f'<div class="offer" {_attributes(studio, name)}><div>{image(name, "large")}{_file(name)}</div>'
            f'<div class="choices">{"".join(guesses)}'
            '<button data-do="pick" data-key="/">Another class…</button>'
            f"{_choice(NO_CLASS, 'None of these', '0')}{_choice(SKIPPED, 'Skip', '→')}</div></div>"
        )

    held = studio.seats.deal(seat, "hand", studio.offers(), studio.is_open, _HAND)
    return {"hand": "".join(map(offer, held)) or _nothing_to_offer(studio)}


def sheet(studio: Studio, seat: Seat, chosen: str, _pages: int) -> Regions:
    """Images that the teacher is sure of, or else the candidates for the `chosen` class."""
    wanted, classes = from_value(chosen), studio.ledger.classes
    if wanted in classes:
        offers = studio.advice.candidates(wanted) if studio.advice else ()
    else:
        wanted, offers = "", studio.sure_offers()

    def card(name: str) -> str:
        guesses = studio.guesses(name)
        shown = list(dict.fromkeys([*filter(None, [wanted]), *guesses]))[:_SHEET_GUESSES]
        # Only what the teacher believes is ticked beforehand.
        ticked = shown[0] if shown[:1] == guesses[:1] != [] else UNLABELLED
        radios = "".join(
            f'<label><input type="radio" name="{token(name)}" value="{value(state)}"'
            f"{' checked' * (state == ticked)}>{text(state) or 'Later'}</label>"
            for state in (*shown, UNLABELLED)
        )
        return f"<fieldset>{image(name)}{_file(name)}{radios}</fieldset>"

    later = seat.put_off[wanted]
    held = studio.seats.deal(
        seat, ("sheet", wanted), offers, lambda x: studio.is_open(x) and x not in later, _SHEET
    )
    menu = options(
        [("", "Likely ones of every class"), *((value(x), f"Candidates for {x}") for x in classes)],
        value(wanted),
    )
    confirm = (
        '<button class="primary confirm">Confirm these</button>'  # Last, so that every image is seen first.
    )
    return {
        "sheet-choice": f'<select aria-label="Images to show">{menu}</select>',
        "sheet-cards": f'<div class="grid">{"".join(map(card, held))}</div>{confirm}'
        if held
        else _nothing_to_offer(studio),
    }


def gallery(studio: Studio, seat: Seat, chosen: str, pages: int) -> Regions:
    def card(name: str, remark: str = "", accept: str = "") -> str:
        return (
            f'<div class="tile" {_attributes(studio, name)}>{image(name)}{_file(name)}'
            f"<p><b>{text(spoken(studio.ledger.state(name)))}</b>{remark}</p>"
            f'{accept}<button data-do="pick">Change…</button></div>'
        )

    seat.held = []
    states = {x: state for x, state in studio.ledger.states.items() if state and x in studio.images}
    counts, doubts, limit = Counter(states.values()), studio.doubts(), pages * _GALLERY_PAGE
    groups = [
        name for name in (*studio.ledger.classes, NO_CLASS, SKIPPED) if counts[name] or value(name) == chosen
    ]
    menu = [("", f"All ({len(states)})"), (_DOUBTED, f"May be wrong ({len(doubts)})")]
    menu += [(value(name), f"{spoken(name)} ({counts[name]})") for name in groups]
    if chosen == _DOUBTED:
        total, cards = len(doubts), []
        for name, label, answer, in_source in sorted(doubts, key=lambda doubt: doubt.in_source)[:limit]:
            remark = f", but looks like {text(answer)}"
            in_place = f"<p><b>{text(label)}</b>{remark}. It is the source's: correct it there.</p>"
            cards.append(
                f'<div class="tile">{image(name)}{_file(name)}{in_place}</div>'
                if in_source
                else card(name, remark, _choice(answer, f"It is {answer}"))
            )
    else:
        rank = {name: number for number, name in enumerate(groups)}
        names = [name for name, state in states.items() if chosen in ("", value(state))]
        total, cards = len(names), list(map(card, sorted(names, key=lambda name: rank[states[name]])[:limit]))
    more = '<button data-do="more">Show more</button>' * (total > limit)
    return {
        "gallery-choice": f'<select aria-label="Labels to show">{options(menu, chosen)}</select>',
        "gallery-cards": f'<div class="grid">{"".join(cards)}</div>{more}'
        if cards
        else '<p class="empty">None.</p>',
    }


def classes(studio: Studio, seat: Seat, _chosen: str, _pages: int) -> Regions:
    seat.held = []
    counts = Counter(studio.ledger.labels.values())
    rows = (
        f"<tr><th>{text(name)}</th><td>{counts[name] or '<span class=mark>No label yet</span>'}</td>"
        f'<td><button data-view="sheet" data-chosen="{value(name)}">Candidates</button></td></tr>'
        for name in sorted(studio.ledger.classes, key=counts.__getitem__)
    )
    return {"class-table": f"<table><tr><th>Class</th><th>Labels</th><th></th></tr>{''.join(rows)}</table>"}


def picker(studio: Studio) -> str:
    others = {NO_CLASS: "None of these", SKIPPED: "Skip", UNLABELLED: "No label"}
    choices = {name: name for name in studio.ledger.classes} | others
    return "".join(_choice(*choice) for choice in choices.items())


VIEWS = {"one": one_by_one, "sheet": sheet, "gallery": gallery, "classes": classes}
