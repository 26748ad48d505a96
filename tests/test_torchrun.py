"""Two CPU processes under torchrun."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bvcr.train import Run
from bvcr.train.models.tensor_files import read_tensors
from helpers import free_port, read_csv, script, tiny_flags, tiny_settings, train_tiny

# Trains twice, the first time until step 20, and has each process save what it saw and ended with.
PROGRAM = """
import json, os, sys
from pathlib import Path
import torch
from bvcr import BvcrError
from bvcr.train import train
from bvcr.train.refine import loop
from bvcr.train.models.tensor_files import write_tensors

rank, options = os.environ["RANK"], json.loads(sys.argv[1])
torch.distributed.init_process_group("gloo")
step, stops = loop.Loop.step, [20]

def watched(self, number):
    if number in stops:
        raise BvcrError(f"stopped at {stops.pop()}")
    step(self, number)
    if number == options["steps"] - 1:
        weights = {name.removeprefix("method."): x for name, x in self._learner.named_parameters()}
        seen = {"rows": self._sampler(number).source.rows}
        write_tensors(Path(f"rank{rank}.safetensors"), weights | seen)

loop.Loop.step = watched
for more in ({"target": "nowhere"}, {}, {"resume": True}):
    try:
        train(**options | more)
    except BvcrError as error:
        print(rank, error, flush=True)
"""


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    done = subprocess.run(
        [*launcher, *arguments], capture_output=True, text=True, env=environment, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("recipe", ["paper", "tune"])
def test_processes_share_batches_errors_and_a_checkpoint_and_keep_equal_weights(domains, recipe):
    options = tiny_settings(recipe) | {"data": domains, "target": "field", "device": "cpu", "steps": 40}
    options |= {"learning_rate": 3e-3, "head_learning_rate": 3e-3, "checkpoint_seconds": 0, "batch_size": 16}
    Path("program.py").write_text(PROGRAM)
    done = torchrun("program.py", json.dumps(options, default=str))
    assert done.stdout.count("'nowhere' is neither") == 2
    assert done.stderr.count("Resuming after step 20") == done.stderr.count("Accuracy") == 1

    first, second = (read_tensors(Path(f"rank{rank}.safetensors")) for rank in range(2))
    assert len({*first.pop("rows").tolist(), *second.pop("rows").tolist()}) == 16
    assert all(torch.equal(first[name], second[name]) for name in first)
    (folder,) = Path("runs").iterdir()
    written = read_tensors(Run(folder).weights_file)
    assert all(torch.equal(first[name], written[name]) for name in first)
    assert any(float(row["inter_loss"]) for row in read_csv(folder / "history.csv"))
    assert Run(folder).metrics["accuracy"] >= train_tiny(**options).metrics["accuracy"] - 3 > 90


def test_the_command_fills_one_cache_and_writes_one_run(domains, run, monkeypatch, tmp_path):
    monkeypatch.setenv("BVCR_CACHE", str(tmp_path / "cache"))
    torchrun(
        "--no-python",
        script("bvcr-train"),
        f"--data={domains}",
        "--target=field",
        "--device=cpu",
        *tiny_flags(),
    )
    (folder,) = Path("runs").iterdir()
    assert Run(folder).metrics["accuracy"] == run.metrics["accuracy"]


# Five images, split three and two. Each image's class is its own number, so a mix names its partner.
CMSDA_PROGRAM = """
import torch
from torch import nn
from bvcr.train.config.recipes import paper
from bvcr.train.models.heads import CosineHead
from bvcr.train.models.model import Branch
from bvcr.train.refine.methods.cmsda import Cmsda
from bvcr.train.refine.sampler import Batch, Step

torch.manual_seed(0)
images, labels, shares = torch.randn(5, 4), torch.tensor([[0, 0, 1, 1, 0], [1, 0, 1, 0, 0]]), torch.rand(5)
method = Cmsda(nn.ModuleDict({"joint": Branch(nn.Linear(4, 4), CosineHead(4, 2))}), paper("cpu"), None, None)
mix = method._mix

def contrastive(module, own):
    method.zero_grad()
    method._mix = lambda *_: (images[own], labels[:, own], shares[own])
    batch = Batch((images, images), None, labels[0])
    loss = module(Step(batch, batch, (batch,), torch.ones(()), True), 0)["contrastive"]
    loss.backward()
    return loss, method.branch().upper.weight.grad.clone()

alone = contrastive(method, slice(None))
torch.distributed.init_process_group("gloo")
own = [slice(3), slice(3, 5)][torch.distributed.get_rank()]
together = contrastive(nn.parallel.DistributedDataParallel(method, find_unused_parameters=True), own)
torch.testing.assert_close(together, alone)

partners = set()
for _ in range(50):
    mixes, pairs, parts = mix(images[own], torch.arange(5)[own])
    torch.testing.assert_close(mixes, images[pairs[1]].lerp(images[own], parts[:, None]))
    partners.update(pairs[1].tolist())
assert partners == set(range(5))
torch.distributed.destroy_process_group()
print("checked", flush=True)
"""


def test_cmsda_takes_its_partners_and_negatives_from_every_process():
    Path("program.py").write_text(CMSDA_PROGRAM)
    assert torchrun("program.py").stdout.count("checked") == 2
