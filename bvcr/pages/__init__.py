"""Reports as single pages that need no network and run no script."""

from collections.abc import Iterable
from importlib import resources

from bvcr.markup import text

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{style}</style>
<h1>{title}</h1><p class="note">{facts}</p>
{body}
</html>
"""


def page(title: str, facts: str, sections: Iterable[str]) -> str:
    """The `sections` are HTML."""
    style = resources.files(__name__).joinpath("style.css").read_text()
    return _PAGE.format(title=text(title), facts=text(facts), style=style, body="\n".join(sections))
