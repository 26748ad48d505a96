"""Tests need no network: they train tiny networks with random weights on pictures of their own."""

import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch

from bvcr_export import export
from helpers import make_domains, train_tiny


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _tiny_weights_and_private_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for name, options in {"test_vit": {"img_size": 32}, "test_resnet": {}}.items():
        torch.manual_seed(0)
        safetensors.torch.save_file(
            timm.create_model(name, **options).state_dict(), folder / f"{name}.safetensors"
        )
    os.environ.update(
        TINY_WEIGHTS=str(folder), BVCR_CACHE=str(tmp_path_factory.mktemp("cache")), HF_HUB_OFFLINE="1"
    )


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def domains(tmp_path_factory):
    """Shared between tests: read only."""
    return make_domains(tmp_path_factory.mktemp("domains"))


@pytest.fixture
def own_domains(tmp_path):
    return make_domains(tmp_path / "domains")


@pytest.fixture(scope="session")
def run(domains, tmp_path_factory):
    return train_tiny(data=domains, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="session")
def model_file(run, tmp_path_factory):
    return export(tmp_path_factory.mktemp("model") / "model.onnx", run, quiet=True).path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright  # A GPU machine need not have it.

    with sync_playwright() as playwright:
        installed = (
            shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        )
        if not installed and not Path(playwright.chromium.executable_path).exists():
            assert not os.environ.get("CI"), "CI must install Chromium"
            pytest.skip("no Chromium: install it, or run `playwright install chromium`")
        expect.set_options(timeout=30_000)
        with playwright.chromium.launch(
            executable_path=installed,
            args=["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"],
        ) as launched:
            yield launched


@pytest.fixture
def page(browser):
    """A script's error fails the test."""
    errors = []
    with browser.new_context() as context:
        context.on("weberror", lambda failure: errors.append(failure.error))
        yield context.new_page()
    assert not errors
