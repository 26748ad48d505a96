import gzip
import io
import os
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bvcr import BvcrError, Prediction
from bvcr.labels.label_file import LabelSheet, read_label_file
from bvcr.results import Columns, write_file
from helpers import touch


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
        "filename,class\npics/a.png,cat\npics/é b.png,sea lion\n",
        "File Name,class,label\npics/a.png,0,cat\npics/é b.png,1,sea lion\n",
        "id,label\npics/a,cat\né b,sea lion\n",
        "choice,id,image\ncat,1,/data/upload/3/0a1b2c3d-a.png\n"
        "sea lion,2,/data/local-files/?d=pics/%C3%A9%20b.png\n",
        "filename, cat, sea lion, dog\na.png, 1, 0, 0\né b.png, 0, 1, 0\nunsure.png, 0, 0, 0\n",
        "Marks\n;image;sea lion;cat;note\n0;a;0.0;1E+00;x\n1;é b;TRUE;;\n",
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
        ("path,class,choice\npics/a.png,cat,dog", "could be in 'class' or 'choice'"),
        ("image,cat,dog\npics/a.png,1,1", "line 2: both cat and dog"),
        ("image,cat,dog\na,1,0\na,1,0\na,0,x", "line 4: 'x' under dog"),
        ("image,species,blurry,night\na,cat,1,0\né b,dog,0,0", "no header row"),
        ("image,width,height\npics/a.png,640,480", "no header row"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, cause):
    with pytest.raises(BvcrError, match=cause):
        read(content)


@pytest.mark.parametrize("name", ["label", "Choice", "ID", "error"])
def test_a_one_hot_class_may_be_named_like_a_header(name):
    assert list(read(f"filename,cap,{name}\na.png,1,0\né b.png,0,1").values()) == ["cap", name]


def test_a_moved_path_keeps_to_its_own_site():
    touch("one/pics/a.png", "two/pics/a.png")
    assert read("path,label\n/old/one/pics/a.png,cat", Path("two/pics").absolute()) == {
        "one/pics/a.png": "cat"
    }


def test_a_path_that_fits_two_files_is_refused():
    Path("a.png").touch()
    with pytest.raises(BvcrError, match="could be"):
        read("path,label\na.png,cat", Path("pics"))


@pytest.mark.parametrize("other", ["pics/a.jpg", "more/a.png"])
def test_a_name_with_no_extension_must_fit_one_picture(other):
    touch("pics/a.txt")
    assert read("path,label\na,cat") == {"pics/a.png": "cat"}
    touch(other)
    with pytest.raises(BvcrError, match="could be"):
        read("path,label\na,cat")


def test_saved_labels_survive_a_move_a_copy_and_a_spreadsheet(monkeypatch):
    touch("here/field/José/1.png", "here/field/2.png")
    field = Path("here/field").absolute()
    Path("here/old.csv").write_text(f"path,label\n{field}/José/1.png,cat\n")
    LabelSheet(Path("here/sheets/new.csv"), [field]).save({f"{field}/José/1.png": {"label": "cat"}})
    assert Path("here/sheets/new.csv").read_text() == "\ufeffpath,label\n../field/José/1.png,cat\n"
    LabelSheet(Path("here/plain.csv"), [field]).save({f"{field}/2.png": {"label": "dog"}})
    assert Path("here/plain.csv").read_text() == "path,label\nfield/2.png,dog\n"

    there = Path("here").rename("there").absolute()
    monkeypatch.chdir(shutil.copytree(there, "copy"))
    for name in ("old.csv", "sheets/new.csv"):
        assert read_label_file(there / name, [there / "field"]) == {f"{there}/field/José/1.png": "cat"}
    assert read_label_file(there / "plain.csv", [there / "field"]) == {f"{there}/field/2.png": "dog"}


def test_a_full_path_to_another_folder_is_not_taken_for_the_targets_image():
    with pytest.raises(BvcrError, match="there is no file"):
        read("path,label\n/gone/studio/a.png,cat", Path("pics"))


def test_other_headers_are_saved_to_but_a_one_hot_table_is_not():
    read("filename;class\npics/a.png;dog\n")
    LabelSheet(Path("labels.csv")).save({path: {"label": label} for path, label in EXPECTED.items()})
    assert (
        Path("labels.csv").read_text("utf-8-sig") == "filename;class\npics/a.png;cat\npics/é b.png;sea lion\n"
    )
    read(table := "image,cat,dog\npics/a.png,1,0\n")
    with pytest.raises(BvcrError, match="can only be read"):
        LabelSheet(Path("labels.csv")).save({"pics/a.png": {"label": "dog"}})
    assert Path("labels.csv").read_text() == table


@pytest.mark.parametrize("filler", ["\n", ",\n", "x\n"])
def test_rows_with_no_label_take_no_memory(filler):
    content = f"path,label\n{filler * 100_000}pics/a.png,cat".encode()
    tracemalloc.start()
    try:
        assert read(content) == {"pics/a.png": "cat"}
        assert tracemalloc.get_traced_memory()[1] < 5 * len(content)
    finally:
        tracemalloc.stop()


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


@pytest.mark.parametrize("targets", [(), (Path("field"),)], ids=["evaluating", "training"])
@pytest.mark.parametrize(
    "path",
    [
        "/data/upload/3/0a1b2c3d-%C3%89t%C3%A9_car_0.png",
        "http://localhost:8080/data/upload/3/0a1b2c3d-Été_car_0.png",
        "/data/local-files/?d=field%5C%C3%89t%C3%A9%20car%20%280%29.png",
        "/data/local-files/?d=Users%5Cme%5Cfield%5C%C3%89t%C3%A9%20car%20%280%29.png",
        "s3://bucket/field/Été car (0).png",
        "gs://field/Été car (0).png",
        "https://example.invalid/a/field/%C3%89t%C3%A9%20car%20(0).png?token=x/y.png&w=2#top",
        "https://example.invalid/o/field%2FE%CC%81te%CC%81+car+(0).png?alt=media",
        "https://example.invalid/%C3%89t%C3%A9%20car%20(0).png?v=2",
        "file:///C:/work/field/%C3%89t%C3%A9%20car%20(0).png",
        "D:\\work\\field\\Été car (0).png",
    ],
)
def test_addresses_lead_to_the_file_on_disk(path, targets):
    touch("field/Été car (0).png", "field/Été car (1).png")
    assert read(f"image,choice\n{path},car", *targets) == {"field/Été car (0).png": "car"}


@pytest.mark.parametrize(
    ("path", "cause"),
    [("s3://bucket/studio/a_1.png", "there is no file"), ("/data/upload/3/0a1b2c3d-a_1.png", "could be")],
)
def test_an_address_is_not_taken_for_another_file(path, cause):
    touch("field/a_1.png", "field/a (1).png")
    with pytest.raises(BvcrError, match=cause):
        read(f"image,choice\n{path},car", Path("field"))


def labelled(cell):
    return read('path,label\npics/é b.png,dog\npics/a.png,"{}"'.format(cell.replace('"', '""'))).get(
        "pics/a.png"
    )


def test_a_label_inside_a_list():
    cells = ['["café"]', '["caf\\u00e9"]', "['café']", '{"choices": ["café"]}', "[]", "[old] café"]
    assert list(map(labelled, cells)) == [*["café"] * 4, None, "[old] café"]
    for cell in ('["car", "bus"]', "['car' 'bus']", '{"choices":["car","bus"]}'):
        with pytest.raises(BvcrError, match="line 3: both car and bus"):
            labelled(cell)
    with pytest.raises(BvcrError, match="boxes"):
        labelled('[{"x": 1, "y": 2, "rectanglelabels": ["car"]}]')


@pytest.mark.parametrize(
    "columns",
    [
        "xmin,ymin,xmax,ymax",
        "Roi.X1,Roi.Y1,Roi.X2,Roi.Y2",
        "bbox_x,bbox_y,bbox_width,bbox_height",
        "x,y,w,h",
        "a,b,c,bbox",
    ],
)
def test_boxes_are_not_taken_for_whole_images(columns):
    with pytest.raises(BvcrError, match="line 2: the label is for a box"):
        read(f"filename,class,{columns}\npics/a.png,cat,1,2,30,40")
    assert read(f"filename,class,{columns}\npics/a.png,cat,,,,") == {"pics/a.png": "cat"}


def test_sizes_and_one_hot_classes_are_no_boxes():
    assert read("path,label,width,height,box\npics/a.png,cat,640,480,7") == {"pics/a.png": "cat"}
    assert read("path,left,top,right,bottom\npics/a.png,0,1,0,0") == {"pics/a.png": "top"}


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "\npath,label\npics/a.png,cat\n")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (zipped("labels.csv"), "an archive.*Unpack"),
        (gzip.compress(b"path,label"), "an archive"),
        (zipped("[Content_Types].xml"), "a workbook.*CSV"),
        (b"PAR1\x15\x04", "a Parquet file"),
        ('\ufeff[\n {"path": "pics/a.png"}]', "JSON"),
        ('{"path": "pics/a.png", "label": "cat"}\n', "JSON"),
        ('<?xml version="1.0"?><annotations/>', "XML"),
    ],
    ids=range(7),
)
def test_another_format_is_named(content, kind):
    with pytest.raises(BvcrError, match=f"labels.csv is {kind}"):
        read(content)
