import re
from pathlib import Path

import pytest
import torch
from playwright.sync_api import expect
from torch.nn import functional as F

from bvcr.train import train
from bvcr.train.runs.report import sections
from bvcr.train.runs.report.tsne import tsne
from helpers import COLOURS, HOSTILE_NAME, read_csv, save_noisy, train_tiny


def open_report(page, run):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := run.report_file.absolute().as_uri())
    assert [request for request in requests if not request.startswith("data:")] == [address]


def test_the_report_shows_the_runs_own_figures_and_names_as_text(page, own_domains):
    for domain in own_domains.iterdir():
        (domain / "green").rename(domain / HOSTILE_NAME)
    odd = save_noisy(own_domains / "field/red/<b>odd.png", COLOURS["blue"], 5, haze=0.3)
    run = train_tiny(data=own_domains, shots=0)
    open_report(page, run)
    assert page.title() == "studio → field"
    expect(page.locator(".tile b").first).to_have_text(f"{run.metrics['accuracy']:.1f}%")
    expect(page.locator("polyline")).to_have_count(6)
    expect(page.locator("figcaption", has_text="Inter-CR loss")).to_be_visible()
    expect(page.locator(".miss title")).to_have_text(["red → blue: 1"])
    expect(page.locator("table").first.locator("td").first).to_have_text("red")
    expect(page.locator("td", has_text=HOSTILE_NAME)).to_have_count(1)
    expect(page.locator(".scatter").last.locator("circle")).to_have_count(181)
    confidences = {row["path"]: float(row["confidence"]) for row in read_csv(run.predictions_file)}
    assert confidences[page.locator("figure small").first.get_attribute("title")] == min(confidences.values())
    assert page.locator("img").count() == page.locator("img[src^='data:']").count() == 24
    assert odd.name not in run.report_file.read_text()
    assert [row["step"] for row in read_csv(run.path / "history.csv")] == list("123456")


def test_it_needs_no_held_out_label_and_stays_legible_at_126_classes(page):
    generator, rows = torch.Generator().manual_seed(0), ["path,label"]
    for label, rgb in enumerate(torch.randint(256, (126, 3), generator=generator).tolist()):
        save_noisy(Path(f"studio/class {label}/0.png"), rgb, label)
        for number in range(2):
            save_noisy(Path(f"field/{label}-{number}.png"), rgb, (label, number + 1))
        rows.append(f"{label}-0.png,class {label}")
    Path("few.csv").write_text("\n".join(rows))
    page.set_viewport_size({"width": 390, "height": 800})
    open_report(page, train_tiny(source="studio", labeled="few.csv"))
    expect(page.locator(".verdict")).to_contain_text("no held-out labels")
    expect(page.locator(".tile").first).to_contain_text(
        re.compile(r"estimated accuracy \(95% interval \d+ to")
    )
    expect(page.get_by_role("heading", name="Hesitation")).to_be_visible()
    assert page.locator(".scroll text", has_text="class 125").first.bounding_box()["height"] >= 10
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "nan" not in page.locator("body").inner_text().lower()


def test_a_fault_in_the_report_leaves_a_finished_run_from_which_it_can_be_drawn(
    own_domains, monkeypatch, capsys
):
    with monkeypatch.context() as patch:
        patch.setattr(sections, "tsne", lambda _: 1 / 0)
        run = train_tiny(data=own_domains, quiet=False)
    assert (run.finished, run.report_file.exists()) == (True, False)
    assert "its report failed: division by zero" in capsys.readouterr().err
    run.weights_file.unlink()
    own_domains.rename("elsewhere")
    train(resume=run.path, quiet=True)
    assert f"{run.metrics['accuracy']:.1f}%" in run.report_file.read_text()


def test_the_history_names_each_loss(run):
    for row in read_csv(run.history_file):
        parts = [float(row[f"{name}_loss"]) for name in ("labelled", "intra", "inter")]
        assert sum(parts) == pytest.approx(float(row["loss"]), abs=1e-4)


def test_tsne_keeps_neighbours_together_and_survives_equal_points():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(300) % 10
    points = tsne(F.one_hot(labels, 50) + 0.12 * torch.randn(300, 50, generator=generator))
    nearest = torch.cdist(points, points).fill_diagonal_(9).argmin(dim=1)
    assert (labels[nearest] == labels).float().mean() > 0.97
    assert torch.isfinite(tsne(torch.ones(3, 4))).all()
