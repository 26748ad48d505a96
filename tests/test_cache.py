"""The cache may be damaged, full or over its limit, and no result changes."""

import os
import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import safetensors.torch
import torch

from bvcr import BvcrError
from helpers import command, same_heads_but_for_rounding, same_weights, tiny_flags, train_tiny


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BVCR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def sizes(cache):
    return {file.name: file.stat().st_size for file in cache.glob("*.sqlite")}


@pytest.mark.parametrize("value", [torch.nan, 1.0])
def test_a_damaged_output_is_computed_again(domains, cache, value):
    first = train_tiny(data=domains)
    wrong = safetensors.torch.save({"output": torch.full((64,), value)})
    with closing(sqlite3.connect(next(cache.glob("*.sqlite")))) as database, database:
        database.execute("UPDATE outputs SET data = ?", (wrong,))
    assert same_weights(first, train_tiny(data=domains))
    with closing(sqlite3.connect(next(cache.glob("*.sqlite")))) as database:
        assert database.execute("SELECT count(*) FROM outputs WHERE data = ?", (wrong,)).fetchone() == (0,)


def test_past_its_limit_what_was_used_longest_ago_goes(domains, cache, monkeypatch):
    train_tiny(data=domains, image_size=48)
    ((older, size),) = sizes(cache).items()
    first = train_tiny(data=domains)
    (newer,) = sizes(cache).keys() - {older}
    os.utime(cache / newer, (0, 0))
    (cache / "mine.sqlite").write_bytes(b"the user's own")

    monkeypatch.setenv("BVCR_CACHE_GB", str(1.1 * size / 1e9))
    train_tiny(data=domains)
    assert sizes(cache)[older] < 0.3 * size < 0.9 * size < sizes(cache)[newer]
    monkeypatch.setenv("BVCR_CACHE_GB", str(0.7 * size / 1e9))
    assert same_heads_but_for_rounding(first, train_tiny(data=domains))
    assert 0.3 * size < sum(sizes(cache).values()) < 0.8 * size
    assert (cache / "mine.sqlite").read_bytes() == b"the user's own"
    assert train_tiny(data=domains).metrics["accuracy"] == first.metrics["accuracy"]
    monkeypatch.setenv("BVCR_CACHE_GB", "lots")
    with pytest.raises(BvcrError, match="BVCR_CACHE_GB must be a number"):
        train_tiny(data=domains)


def test_a_full_cache_is_named(domains, cache):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = command(
        "bvcr-train", f"--data={domains}", "--target=field", *tiny_flags(), preexec_fn=small_disk
    )
    assert result.returncode == 1
    assert f"Error: Cannot write to the cache in {cache}" in result.stderr


def test_a_cache_that_cannot_be_made_is_named(domains, cache):
    Path(cache).touch()
    with pytest.raises(BvcrError, match=f"{cache}.*BVCR_CACHE"):
        train_tiny(data=domains)
