"""What `predict` takes from a program, and that each way gives a file's own answer."""

import io
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from bvcr import BvcrError, Classifier
from bvcr.images import decoding, many
from bvcr.images.sources import expand
from helpers import COLOURS, save_noisy


@pytest.fixture(scope="module")
def classifier(model_file):
    return Classifier(model_file, device="cpu", batch_size=1)


@pytest.fixture
def file():
    return save_noisy(Path("red.png"), COLOURS["red"], 0)


def test_bytes_open_files_and_arrays_get_the_files_answer(classifier, file):
    (expected,), content, rgb = classifier.predict(file), file.read_bytes(), np.asarray(Image.open(file))
    opaque = np.dstack([rgb[..., ::-1], np.full(rgb.shape[:2], 255, np.uint8)])
    with file.open("rb") as opened:
        assert classifier.predict(opened) == [expected]
    for given, channels, count in (
        (content, None, 1),
        ([bytearray(content), memoryview(content), io.BytesIO(content)], None, 3),
        (rgb, "rgb", 1),
        (rgb[..., ::-1], "bgr", 1),
        (opaque, "bgr", 1),
        (np.stack([rgb, rgb]), "rgb", 2),
    ):
        assert [x.top for x in classifier.predict(given, channels=channels)] == [expected.top] * count
    assert classifier.predict(rgb[..., 0]) == classifier.predict(Image.open(file).getchannel(0))
    empty, cut = (x.error for x in classifier.predict([b"", content[:99]]))
    assert empty == "empty file"
    assert cut.startswith("damaged image: image file is truncated")


def test_a_camera_may_reuse_its_buffer(classifier):
    def frames(buffer):
        for rgb in COLOURS.values():
            buffer[..., :3] = rgb
            yield buffer

    answers = classifier.predict(frames(np.full((32, 32, 4), 255, np.uint8)), channels="rgb")
    assert [answer.label for answer in answers] == list(COLOURS)


@pytest.mark.parametrize(
    ("given", "channels", "message"),
    [
        (np.zeros((8, 8, 3), np.uint8), None, "'bgr' for OpenCV"),
        (np.zeros((8, 8, 3), np.uint8), "BRG", "must be 'rgb' or 'bgr'"),
        (np.zeros((3, 8, 8), np.uint8), "rgb", r"not \(3, 8, 8\)"),
        (np.zeros((8, 8, 3)), "rgb", "not float64"),
        (io.StringIO("text"), None, "binary mode"),
        (None, None, "not NoneType"),
    ],
)
def test_what_could_be_misread_is_refused(classifier, given, channels, message):
    with pytest.raises(BvcrError, match=message):
        classifier.predict(given, channels=channels)


def test_processes_give_the_loaders_pixels_and_errors(domains, file, monkeypatch):
    Path("broken.jpg").write_text("no picture")
    given = [domains / "field", "broken.jpg", file, file.read_bytes(), "absent.png"]
    expected = list(many.decode_all(expand(given, None), 32, ahead=4))
    monkeypatch.setattr(many, "CORES_FOR_PROCESSES", 1)
    monkeypatch.setattr(many, "FILES_FOR_PROCESSES", 5)
    here, decode = [], many.decode
    monkeypatch.setattr(many, "decode", lambda source, size: here.append(source) or decode(source, size))
    found = list(many.decode_all(expand(given, None), 32, ahead=4))
    assert all(a[0] == b[0] and np.array_equal(a[1], b[1]) for a, b in zip(found, expected, strict=True))
    assert len(here) == 5 + 2


def test_a_helper_process_leaves_a_huge_image_to_the_first(file, monkeypatch):
    monkeypatch.setattr(decoding, "_HUGE_PIXELS", 100)
    monkeypatch.setattr(decoding, "takes_huge_images", False)
    assert many._decode_files([str(file)], 32) == [None]


def test_a_script_with_no_main_guard_runs_once(domains, model_file):
    Path("script.py").write_text(
        "from bvcr import Classifier\nfrom bvcr.images import many\n"
        "many.CORES_FOR_PROCESSES = many.FILES_FOR_PROCESSES = 1\n"
        f"print(len(Classifier({os.fspath(model_file)!r}).predict({os.fspath(domains)!r})))"
    )
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("180\n", "")


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG"])
def test_each_page_of_one_file_gets_its_own_answer(classifier, format):
    first, *rest = (
        Image.open(save_noisy(Path(f"{name}{number}.png"), rgb, number)).convert("RGB")
        for number in range(8)
        for name, rgb in COLOURS.items()
    )
    first.save("pages", format, save_all=True, append_images=rest)
    answers = classifier.predict(ImageSequence.Iterator(Image.open("pages")))
    assert [answer.label for answer in answers] == list(COLOURS) * 8


def test_a_generator_may_close_its_images_and_reuse_its_file(classifier, domains):
    files = sorted(domains.glob("field/*/*"))

    def closed():
        for file in files:
            with Image.open(file) as image:
                yield image

    def overwritten():
        for file in files:
            yield shutil.copy(file, "frame.png")
        os.remove("frame.png")

    expected = [answer.top for answer in classifier.predict(files)]
    for given in (closed(), overwritten()):
        assert [answer.top for answer in classifier.predict(given)] == expected
    assert [answer.top for answer in classifier.predict([Image.open(files[0])] * 9)] == expected[:1] * 9


def test_a_generators_image_keeps_its_metadata_and_its_error(file):
    exif, values = Image.Exif(), np.arange(1600, dtype=np.float32).reshape(40, 40)
    exif[0x0112], values[:20] = 6, -500
    Image.fromarray(values).save("map.tif", tiffinfo={42113: "-500"})
    for name in (turned := ["turned.jpg", "turned.png", "turned.tif", "turned.webp"]):
        Image.open(file).save(name, exif=exif)
    Path("cut.png").write_bytes(file.read_bytes()[:999])
    names = ["map.tif", *turned, "cut.png"]
    copied, whole = (
        [pixels for _, pixels in many.decode_all(expand(given, None), 32, ahead=4)]
        for given in (map(Image.open, names), names)
    )
    assert all(np.array_equal(*pair) for pair in zip(copied, whole, strict=True))
    assert "truncated" in copied[-1]


def test_a_model_may_be_bytes_or_an_open_file_and_a_pickle_holds_it(classifier, model_file, file):
    content, expected = model_file.read_bytes(), classifier.predict(file)
    pickled = pickle.dumps(Classifier(shutil.copy(model_file, "gone.onnx"), device="cpu", batch_size=3))
    os.remove("gone.onnx")
    assert (pickle.loads(pickled).predict(file), pickle.loads(pickled).batch_size) == (expected, 3)
    for given in (content, bytearray(content), io.BytesIO(content)):
        assert Classifier(given, device="cpu").predict(file) == expected
    for given, message in ((content[:99], "^The given model is damaged"), (None, "not NoneType")):
        with pytest.raises(BvcrError, match=message):
            Classifier(given)


_IN_OTHER_PROCESSES = """
import multiprocessing, os, sys
from bvcr import Classifier, parallel
from bvcr.images import many

parallel.core_count, many.FILES_FOR_PROCESSES = lambda: 4, 5
model, folder, way = sys.argv[1:]
classifier = Classifier(model, device="cpu", workers=1)

def labels(given=None):
    return [answer.label for answer in (given or classifier).predict(folder)]

if __name__ == "__main__":
    expected = labels()
    if way != "bare fork":
        with multiprocessing.get_context(way).Pool(2) as pool:
            print(pool.map(labels, [None, classifier]) == [expected] * 2)
    else:
        for predicts in (False, True):
            if not os.fork():
                sys.exit(predicts and labels() != expected)
        print(os.wait()[1] == os.wait()[1] == 0 and labels() == expected)
"""


@pytest.mark.parametrize("way", ["fork", "spawn", "bare fork"])
def test_other_processes_give_the_same_answers_and_exit(domains, model_file, way):
    Path("script.py").write_text(_IN_OTHER_PROCESSES)
    arguments = [sys.executable, "-W", "ignore", "script.py", model_file, domains / "field", way]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("True\n", "")
