"""Labels Office-31 in Chromium with the true classes, counts the actions, and times the rounds."""

import re
import shutil
import statistics
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import click
from playwright.sync_api import Page, expect, sync_playwright

from bvcr.cli.common import Command
from speed_serve import listening
from timing import bvcr, hardware, spread, timed

LABELS = 93
ROUNDS = 3


def labelled(page: Page) -> int:
    return int(page.locator("#tally b").inner_text().split()[0])


def confirm_a_page(page: Page) -> int:
    """Returns the clicks that it took. An image whose class is not among its three is left for later."""
    expect(page.locator("fieldset").first).to_be_visible()
    clicks = 1
    for card in page.locator("fieldset").all():
        truth = card.get_by_label(
            Path(card.locator(".file").get_attribute("title") or "").parent.name, exact=True
        )
        if not (choice := truth if truth.count() else card.get_by_label("Later")).is_checked():
            choice.check()
            clicks += 1
    before = page.locator("#tally").inner_text()
    page.get_by_role("button", name="Confirm these").click()
    expect(page.locator("#tally")).not_to_have_text(before, use_inner_text=True)
    return clicks


def adapt(page: Page) -> None:
    page.get_by_role("button", name="Adapt", exact=True).click()
    page.get_by_role("button", name="Cancel").wait_for()
    page.wait_for_function("document.getElementById('status').innerText.includes('Adapted to')", timeout=0)


def label_one(page: Page) -> None:
    name = page.locator(".offer .file").first.inner_text()
    before = labelled(page)
    page.keyboard.press("1")
    page.wait_for_function(f"parseInt(document.querySelector('#tally b').innerText) > {before}")
    assert name in page.locator("#saved").inner_text()


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
def main(data: Path) -> None:
    """DATA holds office31/."""
    flags = f"--source={data / 'office31/webcam'}", f"--target={data / 'office31/amazon'}", "--port", "PORT"
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        listening(*bvcr("app"), *flags) as port,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#status")).to_contain_text("Adapted to", timeout=0)
        page.get_by_role("button", name="Many at once").click()
        actions = 1
        while labelled(page) < LABELS:
            actions += confirm_a_page(page)
            time.sleep(0.6)  # Any sooner would be a double click.
        tally = re.sub(r"\..*", "", page.locator("#tally").inner_text(), flags=re.DOTALL)
        click.echo(f"{hardware('gradio')}\n{tally}, in {actions} actions")
        click.echo(f"A round: {spread([timed(lambda: adapt(page)) for _ in range(ROUNDS)])}")
        page.get_by_role("button", name="One by one").click()
        click.echo(
            f"A label is saved in {statistics.median(timed(lambda: label_one(page)) for _ in range(9)):.2f} s"
        )


if __name__ == "__main__":
    main()
