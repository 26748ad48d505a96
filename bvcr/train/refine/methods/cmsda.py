"""CMSDA (Scalbert et al., BMVC 2021), from its supplement and abstract. docs/method.md gives our readings."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.accel.ranks import gathered
from bvcr.train.config.settings import Settings
from bvcr.train.data.rows import Rows
from bvcr.train.models.heads import CosineHead
from bvcr.train.refine.methods.base import Losses, Method
from bvcr.train.refine.sampler import Needs, Step, all_views
from bvcr.train.teachers.teacher import Teacher

PROJECTION_WIDTH = 256


def mix_up(first: Tensor, second: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The mixes, and the share of `first` in each."""
    return second.lerp(first, shares.view(-1, *[1] * (first.ndim - 1)).to(first.dtype)), shares


def cut_mix(first: Tensor, second: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """Paste a square of `second` on `first`. The edge may clip it, so the shares are measured again."""
    size = first.shape[-1]
    position = (torch.arange(size, device=first.device) + 0.5) / size
    centres = torch.rand(2, len(first), 1, device=first.device)
    rows, columns = (position - centres).abs() < (1 - shares).sqrt()[:, None] / 2
    pasted = rows[:, None, :, None] & columns[:, None, None, :]
    return torch.where(pasted, second, first), 1 - pasted.float().mean(dim=(1, 2, 3))


def interpolated_cross_entropy(logits: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """`labels` is (2, mixes): those of each mix's first and second image."""
    first, second = (F.cross_entropy(logits, y, reduction="none") for y in labels)
    return second.lerp(first, shares).mean()


def interpolated_contrastive(
    projections: Tensor, labels: Tensor, shares: Tensor, temperature: float
) -> Tensor:
    """ISCL. For each of a mix's two labels, the positives are the other mixes in which that label leads."""
    with torch.autocast(projections.device.type, enabled=False):
        unit = F.normalize(projections.float(), dim=1)
        similarities = unit @ unit.T / temperature
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    log_shares = similarities - similarities.masked_fill(itself, -torch.inf).logsumexp(dim=1, keepdim=True)
    dominant = torch.where(shares >= 0.5, labels[0], labels[1])
    positives = (labels[:, :, None] == dominant) & ~itself
    first, second = -(log_shares * positives).sum(dim=2) / positives.sum(dim=2).clamp(min=1)
    return second.lerp(first, shares).mean()


class Cmsda(Method):
    make_head = CosineHead
    loss_names = ("labelled", "contrastive", "consistency")

    steps_done: Tensor

    def __init__(
        self, branches: nn.ModuleDict, settings: Settings, rows: Rows, teacher: Teacher | None
    ) -> None:
        super().__init__(branches, settings, rows, teacher)
        width = self.branch().head.linear.in_features
        self.projection = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, PROJECTION_WIDTH)
        )
        self.average = copy.deepcopy(branches).requires_grad_(False)
        self.register_buffer("steps_done", torch.zeros(()))

    @property
    def needs(self) -> Needs:
        return Needs(("strong", "strong"), ("weak", "strong"), pool_batches=1)

    @property
    def result(self) -> nn.ModuleDict:
        return self.average

    def forward(self, step: Step, stage: int) -> Losses:
        settings = self.settings
        mixes, labels, shares = self._mix(*all_views(step.source, step.labelled))
        (weak, strong), rows, _ = step.pools[0]
        targets = self.with_teacher(self._average_logits(weak).softmax(dim=1), rows, step.progress)
        self.record_accepted(targets)
        # Two passes, so that batch normalisation takes each side's own mean away.
        features = torch.cat([self.branch().upper(inputs) for inputs in (mixes, strong)])
        known, unknown = self.branch().head(features).split([len(mixes), len(strong)])
        projections, _ = gathered(self.projection(features[: len(mixes)]).float())
        all_labels, all_shares = gathered(labels.T)[0].T, gathered(shares)[0]
        contrastive = interpolated_contrastive(
            projections, all_labels, all_shares, settings.contrastive_temperature
        )
        return {
            "labelled": interpolated_cross_entropy(known, labels, shares),
            "contrastive": settings.contrastive_weight * contrastive,
            "consistency": settings.unlabelled_weight
            * self.pseudo_label_loss(unknown, targets, step.progress),
        }

    @torch.no_grad()
    def after_step(self) -> None:
        # The decay starts low, or a short run would end on little but its first weights.
        decay = ((1 + self.steps_done) / (10 + self.steps_done)).clamp(max=self.settings.ema_decay)
        self.steps_done += 1
        averages: list[Tensor] = list(self.average.parameters())
        currents: list[Tensor] = list(self.branches.parameters())
        changes = torch._foreach_sub(currents, averages)
        torch._foreach_mul_(changes, 1 - decay)
        torch._foreach_add_(averages, changes)

    @torch.no_grad()
    def _average_logits(self, weak: Tensor) -> Tensor:
        """It keeps the pool's batch statistics: with the source's, one class can swallow the pool."""
        average = self.average[self.branch_names[0]]
        for layer in average.modules():
            layer.training = isinstance(layer, nn.modules.batchnorm._BatchNorm)
        return average(weak)

    def _mix(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mixes, their labels as (2, mixes), and the first's shares. Partners come from every process."""
        draws, own = gathered(torch.rand(len(inputs), device=inputs.device))
        partners = draws.argsort()[own]
        alpha = torch.full((len(inputs),), self.settings.mix_alpha, device=inputs.device)
        shares = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        mix = cut_mix if self.settings.mixing == "cutmix" else mix_up
        mixes, shares = mix(inputs, gathered(inputs)[0][partners], shares)
        return mixes, torch.stack([labels, gathered(labels)[0][partners]]), shares
