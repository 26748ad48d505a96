"""BVCR (Du et al., TMLR). Equation numbers are the paper's."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.batches import Rows, Step
from bvcr.train.methods.base import Method
from bvcr.train.settings import Settings

SOURCE, TARGET = 0, 1
RUNNING_MEAN_DECAY = 0.99


def align(probabilities: Tensor, prior: Tensor, running_mean: Tensor) -> Tensor:
    """Distribution alignment: favour the classes that are predicted less often than the prior says."""
    return F.normalize(probabilities * prior / running_mean.clamp(min=1e-6), p=1, dim=1)


def consistency(strong_logits: Tensor, weak_probabilities: Tensor, threshold: float) -> Tensor:
    """Eq. 4 to 6, 8 and 9: cross-entropy to the confident pseudo-labels, averaged over the whole batch."""
    confidence, pseudo_labels = weak_probabilities.max(dim=1)
    return (
        F.cross_entropy(strong_logits, pseudo_labels, reduction="none") * (confidence >= threshold)
    ).mean()


class Bvcr(Method):
    branch_names = ("source", "target")
    uses_pool = True

    guide: Tensor | None
    prior: Tensor
    running_means: Tensor

    def __init__(self, branches: nn.ModuleDict, settings: Settings, rows: Rows, guide: Tensor | None) -> None:
        super().__init__(branches, settings, rows, guide)
        if guide is None:
            # The paper's prior is the source's. A class that only the target has must not get 0.
            counts = torch.bincount(rows.labels[rows.source], minlength=rows.classes).clamp(min=1)
            prior = counts / counts.sum()
            start = torch.full_like(prior, 1 / rows.classes)
        else:
            prior = start = guide[rows.pool].mean(dim=0)
        self.register_buffer("guide", guide, persistent=False)
        self.register_buffer("prior", prior)
        self.register_buffer("running_means", start.repeat(2, 1))

    def losses(self, step: Step) -> Iterator[Tensor]:
        yield self._supervised_and_intra(step)
        if self.settings.inter_weight:
            yield self._inter(step)

    def _supervised_and_intra(self, step: Step) -> Tensor:
        """Stage 1, Eq. 10."""
        batches = {SOURCE: step.source(), TARGET: step.labelled()}
        if not self.settings.intra_weight:
            supervised = [F.cross_entropy(self._branch(model)(x), y) for model, (x, y) in batches.items()]
            return supervised[SOURCE] + supervised[TARGET]
        rows, weak, strong = step.pool(stage=1)
        losses = []
        for model, (inputs, labels) in batches.items():
            targets = self._pseudo_labels(model, rows, weak, step.progress)
            # One pass, so that batch normalisation sees both domains together.
            logits = self._branch(model)(torch.cat([inputs, strong]))
            intra = consistency(logits[len(labels) :], targets, self.settings.threshold)
            losses.append(F.cross_entropy(logits[: len(labels)], labels) + self.settings.intra_weight * intra)
        return losses[SOURCE] + losses[TARGET]

    def _inter(self, step: Step) -> Tensor:
        """Stage 2: Eq. 8 in odd epochs, Eq. 9 in even ones. Only the student gets a gradient."""
        teacher, student = (TARGET, SOURCE) if step.epoch % 2 else (SOURCE, TARGET)
        rows, weak, strong = step.pool(stage=2)
        targets = self._pseudo_labels(teacher, rows, weak, step.progress)
        return self.settings.inter_weight * consistency(
            self._branch(student)(strong), targets, self.settings.threshold
        )

    def _branch(self, model: int) -> nn.Module:
        return self.branches[self.branch_names[model]]

    @torch.no_grad()
    def _pseudo_labels(self, model: int, rows: Tensor, weak: Tensor, progress: float) -> Tensor:
        teacher = self._branch(model).eval()  # Leaves its batch statistics as they are.
        logits = teacher(weak)
        teacher.train()
        temperature = 1 + (self.settings.final_temperature - 1) * progress
        probabilities = (logits / temperature).softmax(dim=1)
        if self.settings.distribution_alignment:
            self.running_means[model].lerp_(probabilities.mean(dim=0), 1 - RUNNING_MEAN_DECAY)
            probabilities = align(probabilities, self.prior, self.running_means[model])
        if self.guide is not None:
            probabilities = probabilities.lerp(self.guide[rows], self.settings.guide_weight)
        return probabilities
