"""A run names the labels that it doubts."""

from pathlib import Path

from helpers import COLOURS, train_tiny


def test_wrong_labels_in_either_domain_are_named_with_their_neighbours(own_domains, capsys):
    (own_domains / "studio/red/red3.png").rename(own_domains / "studio/blue/red3.png")
    rows = [f"{name}/{name}{number}.png,{name}\n" for name in COLOURS for number in range(4)]
    Path("labels.csv").write_text("path,label\n" + "".join(rows) + "green/green9.png,red\n")
    run = train_tiny(data=own_domains, labeled="labels.csv", quiet=False)
    found = {
        (Path(x["path"]).name, x["domain"], x["label"], x["answer"], x["nearest_1_label"]) for x in run.doubts
    }
    assert found == {
        ("red3.png", "source", "blue", "red", "red"),
        ("green9.png", "target", "red", "green", "green"),
    }
    assert "green9.png is labelled red, and looks like green" in capsys.readouterr().err
    assert run.report_file.read_text().count("Nearby: ") == 6


def test_right_labels_are_not_doubted(run):
    assert run.doubts == []
    assert "may be wrong" not in run.report_file.read_text()
