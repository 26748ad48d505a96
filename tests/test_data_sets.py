"""Data sets by name, from a local server that has archives in the official layouts."""

import dataclasses
import functools
import hashlib
import http.server
import io
import os
import shutil
import threading
from pathlib import Path

import pytest
from PIL import Image

from bvcr import BvcrError
from bvcr.console import Reporter
from bvcr.train.config.recipes import paper
from bvcr.train.data import public
from bvcr.train.data.listing import list_files
from bvcr.train.data.request import resolve_request
from helpers import COLOURS, read_csv, save_noisy, train_tiny

PER_CLASS = 9


def write_images(folder):
    for label, (colour, rgb) in enumerate(COLOURS.items()):
        for number in range(PER_CLASS):
            save_noisy(folder / colour / f"{number}.jpg", rgb, (label, number, *folder.as_posix().encode()))


def write_lists(folder, name, prefix):
    def write(kind, numbers):
        # Blue is left out, as DomainNet's lists leave out most of its classes.
        lines = [
            f"{prefix}/{c}/{n}.jpg {label}\n" for label, c in enumerate(["red", "green"]) for n in numbers
        ]
        (folder / f"{kind.format(name)}.txt").write_text("".join(lines))

    folder.mkdir(parents=True, exist_ok=True)
    write("labeled_source_images_{}", range(PER_CLASS))
    write("validation_target_images_{}_3", range(3, 6))
    for shots in (1, 3):
        write(f"labeled_target_images_{{}}_{shots}", range(shots))
        write(f"unlabeled_target_images_{{}}_{shots}", range(shots, PER_CLASS))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a small copy of a data set on the server, and gives the list of the files asked for."""
    requests, site = [], tmp_path / "site"

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    def pack(data_set, archive):
        unpacked, inner = tmp_path / "unpacked" / archive.file, "images" if "tar" in archive.file else ""
        for domain in archive.domains:
            write_images(unpacked / archive.wrapper / domain / inner)
            if data_set.lists:
                write_lists(site / data_set.lists, domain.split()[0], Path(domain.split()[0], inner))
        stem = site / data_set.folder / archive.file.partition(".")[0]
        file = Path(shutil.make_archive(stem, "gztar" if inner else "zip", unpacked))
        return dataclasses.replace(
            archive,
            md5=archive.md5 and hashlib.md5(file.read_bytes()).hexdigest(),
            domains={domain: count and 3 * PER_CLASS for domain, count in archive.domains.items()},
        )

    def publish(name):
        data_set = public.DATA_SETS[name]
        archives = tuple(pack(data_set, archive) for archive in data_set.archives)
        monkeypatch.setitem(public.DATA_SETS, name, dataclasses.replace(data_set, archives=archives))
        return requests

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=site)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("BVCR_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("BVCR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield publish
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "target", "sources", "classes", "pool"),
    [
        ("office-home", "clipart", ["Real World"], 2, 6),
        ("office31", "amazon", ["dslr", "webcam"], 2, 6),
        ("domainnet", "clipart", ["real"], 2, 6),
        ("pacs", "sketch", ["photo", "art_painting", "cartoon"], 3, 18),
    ],
)
def test_a_name_downloads_once_after_its_terms(publish, capsys, name, target, sources, classes, pool):
    requests = publish(name)
    run = train_tiny(data=name, target=target, shots=3, quiet=False)
    assert [source.name for source in run.plan.data.sources] == sources
    assert (len(run.plan.classes), run.metrics["images"]["pool"]) == (classes, pool)
    said = capsys.readouterr().err
    assert said.index(public.DATA_SETS[name].terms) < said.index("Downloading")
    assert not [path for path in requests if "painting.zip" in path]
    requests.clear()
    train_tiny(data=name.upper(), target=target, shots=3)
    assert requests == []


def test_the_lists_give_validation_and_other_shots_are_drawn_from_them(publish):
    publish("office-home")
    run = train_tiny("paper", data="office-home", target="real world", source="art", steps=2)
    assert {Path(row["path"]).stem for row in read_csv(run.path / "validation.csv")} == {"3", "4", "5"}
    assert {Path(row["path"]).stem for row in read_csv(run.path / "held_out.csv")} == {"6", "7", "8"}
    images = train_tiny(data="office-home", target="art", shots=5).metrics["images"]
    assert (images["labeled"], images["pool"]) == (10, 8)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("office-home", None, "Cannot download.*404"),
        ("office-home", "<html>Quota exceeded", "Cannot download.*MD5"),
        ("pacs", "<html>Quota exceeded", "Cannot use PACS.zip"),
    ],
)
def test_a_failed_download_says_what_to_fetch_and_that_then_works(publish, name, content, message):
    publish(name)
    data_set = public.DATA_SETS[name]
    served = Path("site", name, data_set.archives[0].file)
    kept = served.rename("kept.zip")
    if content:
        served.write_text(content)
    options = {"data": name, "target": data_set.domains[0]}
    with pytest.raises(BvcrError, match=message) as failure:
        train_tiny(**options)
    place = Path("cache/data", name).absolute()
    assert all(str(part) in str(failure.value) for part in (served.name, data_set.page, place))
    assert not (place / served.name).exists()
    if content:
        kept.rename(place / served.name)
    else:
        shutil.unpack_archive(kept, place)
    assert train_tiny(**options).finished


def test_a_page_in_place_of_a_list_is_not_kept(publish):
    publish("office31")
    served = Path("site/office/labeled_source_images_webcam.txt")
    cached, whole = Path("cache/lists/office", served.name), served.read_text()
    served.write_text("<html><p>Sign in, step 1\n</p></html>")
    with pytest.raises(BvcrError, match=f"Cannot download {served.name}.*a page"):
        train_tiny(data="office31", target="amazon")
    assert not cached.exists()
    served.rename(cached)
    served.write_text(whole)
    assert train_tiny(data="office31", target="amazon").finished


def test_an_archive_that_lacks_images_is_refused(publish):
    publish("pacs")
    Path("unpacked/PACS.zip/kfold/sketch/red/0.jpg").unlink()
    shutil.make_archive("site/pacs/PACS", "zip", "unpacked/PACS.zip")
    with pytest.raises(BvcrError, match="sketch has 26 images, and should have 27"):
        train_tiny(data="pacs", target="sketch")
    assert not list(Path("cache/data/pacs").glob("[a-z]*"))


def test_an_unpacked_archive_works_as_a_folder_and_wins_over_the_name(publish):
    requests = publish("office-home")
    Path("unpacked/OfficeHomeDataset_10072016.zip").rename("office-home")
    assert train_tiny(data="office-home", target="clipart").plan.data.sources[0].name == "Real World"
    with pytest.raises(BvcrError, match="no domain 'clipar'"):
        train_tiny(data="domainnet", target="clipar")
    assert requests == []


@pytest.mark.skipif(
    not os.environ.get("BVCR_TEST_LISTS"), reason="BVCR_TEST_LISTS names no folder of real lists"
)
@pytest.mark.parametrize(
    ("name", "source", "target", "counts"),
    [
        ("office31", "webcam", "amazon", (31, 93, 93, 2631)),
        ("office-home", "Real World", "Clipart", (65, 195, 195, 3975)),
        ("domainnet", "real", "clipart", (126, 378, 378, 17947)),
    ],
)
def test_the_real_lists_give_the_counts_of_the_papers_table_8(
    publish, monkeypatch, name, source, target, counts
):
    """The archives hold one small picture under each listed name."""
    publish(name)
    data_set, picture = public.DATA_SETS[name], io.BytesIO()
    Image.new("RGB", (8, 8)).save(picture, "JPEG")
    lists = Path("site", data_set.lists)
    shutil.copytree(Path(os.environ["BVCR_TEST_LISTS"], data_set.lists), lists, dirs_exist_ok=True)
    for archive in data_set.archives:
        for domain in {source, target} & archive.domains.keys():
            for line in (lists / f"labeled_source_images_{domain.split()[0]}.txt").read_text().splitlines():
                file = Path(
                    "unpacked", archive.file, archive.wrapper, domain, line.split()[0].partition("/")[2]
                )
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(picture.getvalue() + line.encode())
        stem = Path("site", data_set.folder, archive.file.partition(".")[0])
        shutil.make_archive(stem, "gztar" if "tar" in archive.file else "zip", Path("unpacked", archive.file))
    unchecked = [
        dataclasses.replace(a, md5=None, domains=dict.fromkeys(a.domains)) for a in data_set.archives
    ]
    monkeypatch.setitem(public.DATA_SETS, name, dataclasses.replace(data_set, archives=tuple(unchecked)))

    reporter = Reporter(quiet=True)
    request = resolve_request(
        data=name, source=source, target=target, shots=3, labeled=None, splits=None, reporter=reporter
    )
    listing = list_files(request, paper("cpu"), reporter)
    classes = set(listing.labelled.values())
    assert tuple(map(len, (classes, listing.labelled, listing.validation, listing.target))) == counts
