"""BVCR (Du et al., TMLR). Equation numbers are the paper's."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.batches import Batch, Needs, Rows, Step, all_views
from bvcr.train.devices import side_by_side
from bvcr.train.methods.base import Method, consistency, teacher_logits
from bvcr.train.settings import Settings

SOURCE, TARGET = 0, 1
RUNNING_MEAN_DECAY = 0.99


def align(probabilities: Tensor, prior: Tensor, running_mean: Tensor) -> Tensor:
    """Distribution alignment: favour the classes that are predicted less often than the prior says."""
    return F.normalize(probabilities * prior / running_mean.clamp(min=1e-6), p=1, dim=1)


class Bvcr(Method):
    branch_names = ("source", "target")
    takes_guide = True

    prior: Tensor
    running_means: Tensor

    def __init__(self, branches: nn.ModuleDict, settings: Settings, rows: Rows, guide: Tensor | None) -> None:
        super().__init__(branches, settings, rows, guide)
        self.stages = 2 if settings.inter_weight else 1
        if guide is None:
            # The paper's prior is the source's. A class that only the target has must not get 0.
            counts = torch.bincount(rows.labels[rows.source], minlength=rows.classes).clamp(min=1)
            prior = counts / counts.sum()
            start = torch.full_like(prior, 1 / rows.classes)
        else:
            prior = start = guide[rows.pool].mean(dim=0)
        self.register_buffer("prior", prior)
        self.register_buffer("running_means", start.repeat(2, 1))

    @property
    def needs(self) -> Needs:
        batches = bool(self.settings.intra_weight) + bool(self.settings.inter_weight)
        return Needs(self.labelled_views, ("weak", "strong"), batches)

    def forward(self, step: Step, stage: int) -> Tensor:
        return self._inter(step) if stage else self._supervised_and_intra(step)

    def _supervised_and_intra(self, step: Step) -> Tensor:
        """Stage 1, Eq. 10."""
        answers, targets = [], []

        def loss(model: int, batch: Batch) -> Tensor:
            inputs, labels = all_views(batch)
            if not self.settings.intra_weight:
                return F.cross_entropy(self.branch(model)(inputs), labels)
            weak, strong = step.pools[0].views
            answers.append(teacher_logits(self.branch(model), weak))
            targets.append(self._pseudo_labels(model, answers[-1], step.pools[0].rows, step.progress))
            # One pass, so that batch normalisation sees both domains together.
            known, unknown = self.branch(model)(torch.cat([inputs, strong])).split([len(labels), len(strong)])
            intra = consistency(unknown, targets[-1], self.settings.threshold)
            return F.cross_entropy(known, labels) + self.settings.intra_weight * intra

        losses = side_by_side(partial(loss, SOURCE, step.source), partial(loss, TARGET, step.labelled))
        if targets:
            self.record_accepted(torch.stack(targets))
            self.agreement.copy_(
                (answers[SOURCE].argmax(dim=1) == answers[TARGET].argmax(dim=1)).float().mean()
            )
        return losses[SOURCE] + losses[TARGET]

    def _inter(self, step: Step) -> Tensor:
        """Stage 2: Eq. 8 in odd epochs, Eq. 9 in even ones. Only the student gets a gradient."""
        teachers = {
            "alternating": [TARGET if step.odd_epoch else SOURCE],
            "simultaneous": [SOURCE, TARGET],
            "source-teaches": [SOURCE],
            "target-teaches": [TARGET],
        }[self.settings.teaching]
        (weak, strong), rows, _ = step.pools[-1]

        def teach() -> Tensor:
            answers = {model: teacher_logits(self.branch(model), weak) for model in teachers}
            return torch.cat(
                [self._pseudo_labels(*answer, rows, step.progress) for answer in answers.items()]
            )

        def learn() -> Tensor:
            return torch.cat([self.branch(1 - model)(strong) for model in teachers])

        # A model that both teaches and learns must teach first.
        targets, logits = side_by_side(teach, learn) if len(teachers) == 1 else (teach(), learn())
        if not self.settings.intra_weight:
            self.record_accepted(targets)
        weight = self.settings.inter_weight * len(teachers)
        return weight * consistency(logits, targets, self.settings.threshold)

    def _pseudo_labels(self, model: int, logits: Tensor, rows: Tensor, progress: Tensor) -> Tensor:
        temperature = 1 + (self.settings.final_temperature - 1) * progress
        probabilities = (logits / temperature).softmax(dim=1)
        if self.settings.distribution_alignment:
            self.running_means[model].lerp_(probabilities.mean(dim=0), 1 - RUNNING_MEAN_DECAY)
            probabilities = align(probabilities, self.prior, self.running_means[model])
        return self.guided(probabilities, rows)
