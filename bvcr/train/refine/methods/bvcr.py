"""BVCR (Du et al., TMLR). Equation numbers are the paper's."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.accel.devices import side_by_side
from bvcr.train.config.settings import Settings
from bvcr.train.data.rows import Rows
from bvcr.train.refine.methods.base import Losses, Method, frozen_logits
from bvcr.train.refine.sampler import Batch, Needs, Step, all_views
from bvcr.train.teachers.teacher import Teacher

SOURCE, TARGET = 0, 1
RUNNING_MEAN_DECAY = 0.99


def align(probabilities: Tensor, prior: Tensor, running_mean: Tensor) -> Tensor:
    """Distribution alignment: favour the classes that are predicted less often than the prior says."""
    return F.normalize(probabilities * prior / running_mean.clamp(min=1e-6), p=1, dim=1)


class Bvcr(Method):
    branch_names = ("source", "target")

    prior: Tensor
    running_means: Tensor

    def __init__(
        self, branches: nn.ModuleDict, settings: Settings, rows: Rows, teacher: Teacher | None
    ) -> None:
        super().__init__(branches, settings, rows, teacher)
        self.stages = 2 if settings.inter_weight else 1
        weights = {"labelled": 1, "intra": settings.intra_weight, "inter": settings.inter_weight}
        if teacher and not (settings.intra_weight or settings.inter_weight):
            weights["teacher"] = settings.unlabelled_weight
        self.loss_names = tuple(name for name, weight in weights.items() if weight)
        if teacher is None:
            # The paper's prior is the source's. A class that only the target has must not get 0.
            counts = torch.bincount(rows.labels[rows.source], minlength=rows.classes).clamp(min=1)
            prior = counts / counts.sum()
            start = torch.full_like(prior, 1 / rows.classes)
        else:
            prior = start = teacher.probabilities[rows.pool].mean(dim=0)
        self.register_buffer("prior", prior)
        self.register_buffer("running_means", start.repeat(2, 1))

    @property
    def needs(self) -> Needs:
        if "teacher" in self.loss_names:
            return Needs(self.labelled_views, ("strong",), pool_batches=1)
        batches = len(self.loss_names) - 1
        # A pass through a trunk that trains is nearly all the work, so both losses share one.
        return Needs(
            self.labelled_views,
            ("weak", "strong"),
            min(1, batches) if self.settings.trunk_learns else batches,
        )

    def forward(self, step: Step, stage: int) -> Losses:
        if stage:
            return {"inter": self._inter(step)}
        taught = {"teacher": self._teacher_alone(step)} if "teacher" in self.loss_names else {}
        return self._supervised_and_intra(step) | taught

    def _teacher_alone(self, step: Step) -> Tensor:
        """What the pool still gives without either consistency loss."""
        assert self.teacher_probabilities is not None
        (strong,), rows, _ = step.pools[0]
        targets = self.teacher_probabilities[rows]
        losses = [
            self.pseudo_label_loss(self.branch(model)(strong), targets, step.progress)
            for model in (SOURCE, TARGET)
        ]
        return self.settings.unlabelled_weight * torch.stack(losses).sum()

    def _supervised_and_intra(self, step: Step) -> Losses:
        """Stage 1, Eq. 10."""
        answers, targets = [], []

        def losses_of(model: int, batch: Batch) -> Losses:
            inputs, labels = all_views(batch)
            if not self.settings.intra_weight:
                return {"labelled": F.cross_entropy(self.branch(model)(inputs), labels)}
            weak, strong = step.pools[0].views
            answers.append(frozen_logits(self.branch(model), weak))
            targets.append(self._pseudo_labels(model, answers[-1], step.pools[0].rows, step.progress))
            # One pass, so that batch normalisation sees both domains together.
            known, unknown = self.branch(model)(torch.cat([inputs, strong])).split([len(labels), len(strong)])
            intra = self.pseudo_label_loss(unknown, targets[-1], step.progress)
            return {"labelled": F.cross_entropy(known, labels), "intra": self.settings.intra_weight * intra}

        losses = side_by_side(
            partial(losses_of, SOURCE, step.source), partial(losses_of, TARGET, step.labelled)
        )
        if targets:
            self.record_accepted(torch.stack(targets))
            self.agreement.copy_(
                (answers[SOURCE].argmax(dim=1) == answers[TARGET].argmax(dim=1)).float().mean()
            )
        return {name: losses[SOURCE][name] + losses[TARGET][name] for name in losses[SOURCE]}

    def _inter(self, step: Step) -> Tensor:
        """Stage 2: Eq. 8 in odd epochs, Eq. 9 in even ones. Only the student gets a gradient."""
        tutors = {
            "alternating": [TARGET if step.odd_epoch else SOURCE],
            "simultaneous": [SOURCE, TARGET],
            "source-teaches": [SOURCE],
            "target-teaches": [TARGET],
        }[self.settings.teaching]
        (weak, strong), rows, _ = step.pools[-1]

        def teach() -> Tensor:
            answers = {model: frozen_logits(self.branch(model), weak) for model in tutors}
            return torch.cat(
                [self._pseudo_labels(*answer, rows, step.progress) for answer in answers.items()]
            )

        def learn() -> Tensor:
            return torch.cat([self.branch(1 - model)(strong) for model in tutors])

        # A model that both teaches and learns must teach first.
        targets, logits = side_by_side(teach, learn) if len(tutors) == 1 else (teach(), learn())
        if not self.settings.intra_weight:
            self.record_accepted(targets)
        weight = self.settings.inter_weight * len(tutors)
        return weight * self.pseudo_label_loss(logits, targets, step.progress)

    def _pseudo_labels(self, model: int, logits: Tensor, rows: Tensor, progress: Tensor) -> Tensor:
        temperature = 1 + (self.settings.final_temperature - 1) * progress
        probabilities = (logits / temperature).softmax(dim=1)
        if self.settings.distribution_alignment:
            self.running_means[model].lerp_(probabilities.mean(dim=0), 1 - RUNNING_MEAN_DECAY)
            probabilities = align(probabilities, self.prior, self.running_means[model])
        return self.with_teacher(probabilities, rows, progress)
