import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bvcr import BvcrError, Prediction
from bvcr.results import Columns, write_file
from bvcr.train.data.label_file import read_label_file


def read(content, *folders):
    for name in ("pics/a.png", "pics/é b.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path("labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {
        os.path.relpath(path): label for path, label in read_label_file(Path("labels.csv"), folders).items()
    }


EXPECTED = {"pics/a.png": "cat", "pics/é b.png": "sea lion"}


@pytest.mark.parametrize(
    "content",
    [
        "path,label\npics/a.png,cat\npics/é b.png,sea lion\n",
        "\ufeffPath;LABEL\r\npics\\a.png;cat\r\n;\r\n\r\npics\\é b.png;sea lion",
        "My labels, March\t\n\t\nlabel\tpath\ncat\tpics/a.png\nsea\u00a0lion \tpics/e\u0301 b.png\n",
        'sep=,\r"path", "label",note\r pics/a.png , cat,"a, b"\r'
        '"pics/é b.png","sea lion"\rpics/unsure.png,,\r',
        "path,label\npics/a.png,cat\npath,label\npics/é b.png,sea lion\n./pics/a.png,Cat\n",
    ],
)
def test_as_spreadsheets_save_it(content):
    assert read(content) == EXPECTED


def test_paths_may_start_from_the_target_folder():
    assert read("path,label\na.png,cat\né b.png,sea lion", Path("pics")) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("pics/a.png,cat", "no header row"),
        ("path,label\npics/a.png,cat".encode("utf-16"), "CSV UTF-8"),
        ("path,label\npics/a.png,café".encode("cp1252"), "line 2.*CSV UTF-8"),
        ("path,label\npics/é b.png,cat".encode("cp1252"), "line 2.*CSV UTF-8"),
        ("path,label\n", "no row with a label"),
        ("path,label\n,cat", "line 2: a label with no path"),
        ("path,label\npics/c.png,cat", "line 2: there is no file 'pics/c.png'"),
        ("path,label\npics/a.png,cat\npics/a.png,dog", "line 3.*'dog' here and 'cat' on line 2"),
        ("path,label\npics/a.png,cat, small", "line 2: more cells"),
        ('path,label\npics/a.png,"cat\npics/é b.png,dog\n', "quote"),
        ("path,label,label\npics/a.png,cat,dog", "repeats"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, cause):
    with pytest.raises(BvcrError, match=cause):
        read(content)


def test_a_path_that_fits_two_files_is_refused():
    Path("a.png").touch()
    with pytest.raises(BvcrError, match="could be"):
        read("path,label\na.png,cat", Path("pics"))


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    name=st.text("ab=+-@'\",; \t\\é猫\udcff", min_size=1, max_size=8),
    label=st.text("ab=+-@'\",;é猫\u200c", min_size=1, max_size=8),
)
def test_predictions_read_back_as_labels(name, label):
    Path(f"{name}.png").touch()
    predictions = [Prediction(f"{name}.png", ((label, 0.5),)), Prediction("bad.png", error="empty file")]
    write_file(predictions, Path("out.csv"), Columns())
    assert read_label_file(Path("out.csv")) == {os.path.abspath(f"{name}.png"): label}
