"""Which session runs a batch, and in what shape. The CUDA runners stand on the CPU here."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from bvcr import BvcrError, Classifier, classifier
from bvcr.runtime.cpu import BulkOrLone
from bvcr.runtime.cuda import Padded, replayed
from bvcr.runtime.sessions import ModelFile, runner


@pytest.fixture
def open_session(model_file):
    return lambda: ModelFile.read(model_file).open("cpu", 1)[0]


def images(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)


def assert_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_padded_batches_get_their_own_answers_in_a_few_shapes(open_session):
    plain = runner(open_session())
    padded = Padded(watched := Mock(side_effect=plain), 16, 32)
    for count in (1, 5, 16, 40, 8, 9):
        assert_same(padded(images(count, count)), plain(images(count, count)))
    assert {len(call.args[0]) for call in watched.call_args_list} == {1, 8, 16}


def test_a_replay_stays_on_one_thread_and_gives_each_caller_its_own_answer(open_session):
    plain, session, used = runner(open_session()), open_session(), set()
    run = session.run_with_iobinding
    session.run_with_iobinding = lambda binding: (used.add(threading.get_ident()), run(binding))
    replay, batches = replayed(plain, lambda: session, 32, "cpu"), [images(1, seed) for seed in range(40)]
    assert replay is not plain
    with ThreadPoolExecutor(8) as threads:
        for pixels, outputs in zip(batches, list(threads.map(replay, batches)), strict=True):
            assert_same(outputs, plain(pixels))
    assert len(used) == 1


def test_a_graph_that_is_stale_or_cannot_be_captured_is_not_used(open_session):
    plain, stale = runner(open_session()), open_session()
    once = [stale.run_with_iobinding]
    stale.run_with_iobinding = lambda binding: once and once.pop()(binding)
    assert replayed(plain, lambda: stale, 32, "cpu") is plain
    assert replayed(plain, Mock(side_effect=Exception("This session cannot be captured")), 32, "cpu") is plain


def test_only_a_run_of_lone_images_opens_the_second_session():
    open_lone = Mock(return_value=lambda _: "lone")
    run = BulkOrLone(lambda _: "bulk", open_lone)
    assert {run(images(count)) for count in [4, 4, 1] * 20} == {"bulk"}
    assert [run(images(1)) for _ in range(20)][10:] == ["lone"] * 10
    assert (run(images(2)), run(images(1)), open_lone.call_count) == ("bulk", "lone", 1)


def test_an_image_that_comes_while_another_runs_keeps_to_one_core():
    run = BulkOrLone(lambda _: "bulk", lambda: lambda pixels: ("lone", run(pixels)))
    assert [run(images(1)) for _ in range(20)][-1] == ("lone", "bulk")


def test_with_no_room_for_a_second_session_the_first_goes_on():
    run = BulkOrLone(lambda _: "bulk", open_lone := Mock(side_effect=BvcrError("bad_alloc")))
    assert ({run(images(1)) for _ in range(30)}, open_lone.call_count) == ({"bulk"}, 1)


def test_lone_images_get_the_answers_of_the_file_as_it_was_opened(model_file, monkeypatch):
    monkeypatch.setattr(classifier, "worker_count", lambda: 2)
    model = Classifier(shutil.copy(model_file, "model.onnx"), device="cpu")
    Path("model.onnx").write_text("replaced")
    first, *later = (model.outputs(images(1)) for _ in range(20))
    assert model._run._lone is not model._run._in_bulk
    assert_same(later[-1], first)
