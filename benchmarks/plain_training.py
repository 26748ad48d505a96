"""The baselines for training, as PyTorch's tutorials would have them: fp32, Pillow and a DataLoader.

Usage, for one pass of a backbone: python plain_training.py BACKBONE WEIGHTS|- DEVICE FOLDER...
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

SIZE, BATCH = 224, 16
TO_TENSOR = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
CROP = [transforms.Resize((256, 256)), transforms.RandomCrop(SIZE), transforms.RandomHorizontalFlip()]
ORIGINAL = transforms.Compose([transforms.Resize((SIZE, SIZE)), *TO_TENSOR])
WEAK = transforms.Compose([*CROP, *TO_TENSOR])
STRONG = transforms.Compose([*CROP, transforms.RandAugment(), *TO_TENSOR, transforms.RandomErasing(p=1)])


def three_views(image: Image.Image) -> Tensor:
    return torch.stack([ORIGINAL(image), WEAK(image), STRONG(image)])


def two_views(image: Image.Image) -> Tensor:
    return torch.stack([WEAK(image), STRONG(image)])


class PlainBvcr:
    """The same passes over the same numbers of images as a `paper` step."""

    def __init__(self, source: Path, target: Path, device: torch.device, workers: int) -> None:
        def batches(folder: Path, views: Any, count: int, share: float) -> Iterator[list[Tensor]]:
            images = ImageFolder(folder, views)
            endless = RandomSampler(images, replacement=True, num_samples=10**8)
            options: dict[str, Any] = {
                "num_workers": round(share * workers),
                "pin_memory": device.type == "cuda",
            }
            return iter(DataLoader(images, count, sampler=endless, **options))

        self._labelled = [batches(folder, three_views, BATCH, 0.28) for folder in (source, target)]
        self._pool = batches(target, two_views, 2 * BATCH, 0.5)
        self._device, self._numbers = device, itertools.count()
        self._models = nn.ModuleList(
            nn.Sequential(
                timm.create_model("resnet34", num_classes=0),
                *(nn.Linear(512, 512), nn.LayerNorm(512), nn.ReLU(), nn.Linear(512, 8)),
            )
            for _ in range(2)
        ).to(device)
        self._optimizer = torch.optim.SGD(self._models.parameters(), 5e-4, momentum=0.95, weight_decay=5e-4)

    def step(self, threshold: float) -> None:
        first, second = self._fetch(self._pool)[0].split(BATCH)
        losses = []
        for model, batches in zip(self._models, self._labelled, strict=True):
            views, labels = self._fetch(batches)
            targets = self._teach(model, first[:, 0])
            logits = model(torch.cat([views.flatten(0, 1), first[:, 1]]))
            losses.append(F.cross_entropy(logits[:-BATCH], labels.repeat_interleave(3)))
            losses.append(self._consistency(logits[-BATCH:], targets, threshold))
        self._update(torch.stack(losses).sum())
        turn = next(self._numbers) % 2
        targets = self._teach(self._models[turn], second[:, 0])
        self._update(self._consistency(self._models[1 - turn](second[:, 1]), targets, threshold))

    def _fetch(self, batches: Iterator[list[Tensor]]) -> list[Tensor]:
        return [tensor.to(self._device, non_blocking=True) for tensor in next(batches)]

    @staticmethod
    @torch.no_grad()
    def _teach(model: nn.Module, weak: Tensor) -> Tensor:
        probabilities = model.eval()(weak).softmax(dim=1)
        model.train()
        return probabilities

    @staticmethod
    def _consistency(logits: Tensor, targets: Tensor, threshold: float) -> Tensor:
        sure = targets.amax(dim=1) >= threshold
        return (sure * F.cross_entropy(logits, targets.argmax(dim=1), reduction="none")).mean()

    def _update(self, loss: Tensor) -> None:
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()


@torch.no_grad()
def one_pass(backbone: str, weights: str, device: str, *folders: str) -> Tensor:
    overlay = {"file": weights}
    model = timm.create_model(backbone, True, num_classes=0, img_size=SIZE, pretrained_cfg_overlay=overlay)
    model.eval().to(device)
    images: Any = ConcatDataset([ImageFolder(folder, ORIGINAL) for folder in folders])
    loader = DataLoader(images, 32, num_workers=16 if device == "cuda" else 1)
    return torch.cat([model(batch.to(device)).cpu() for batch, _ in loader])


if __name__ == "__main__":
    one_pass(*sys.argv[1:])
