"""The papers' baselines. Each trains one model, on the same labelled views as BVCR."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.models.heads import LinearHead
from bvcr.train.refine.methods.base import Losses, Method, frozen_logits
from bvcr.train.refine.sampler import Needs, Step, all_views


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1).mean()


class SourceAndTarget(Method):
    """S+T: the labelled images of both domains, and nothing from the pool."""

    loss_names = ("labelled",)

    @property
    def needs(self) -> Needs:
        return Needs(self.labelled_views)

    def forward(self, step: Step, stage: int) -> Losses:
        inputs, labels = all_views(step.source, step.labelled)
        return {"labelled": F.cross_entropy(self.branch()(inputs), labels)}


class FixMatch(Method):
    """Sohn et al. (2020): strong views learn the confident answers on weak ones."""

    loss_names = ("labelled", "consistency")

    @property
    def needs(self) -> Needs:
        return Needs(self.labelled_views, ("weak", "strong"), pool_batches=1)

    def forward(self, step: Step, stage: int) -> Losses:
        inputs, labels = all_views(step.source, step.labelled)
        weak, strong = step.pools[0].views
        targets = frozen_logits(self.branch(), weak).softmax(dim=1)
        self.record_accepted(targets)
        known, unknown = self.branch()(torch.cat([inputs, strong])).split([len(labels), len(strong)])
        unlabelled = self.pseudo_label_loss(unknown, targets, step.progress)
        return {
            "labelled": F.cross_entropy(known, labels),
            "consistency": self.settings.unlabelled_weight * unlabelled,
        }


class Entropy(Method):
    """ENT (Grandvalet and Bengio, 2004): the whole model lowers its entropy on the pool."""

    make_head = LinearHead
    loss_names = ("labelled", "entropy")

    @property
    def needs(self) -> Needs:
        return Needs(self.labelled_views, ("weak",), pool_batches=1)

    def forward(self, step: Step, stage: int) -> Losses:
        inputs, labels = all_views(step.source, step.labelled)
        (weak,) = step.pools[0].views
        known, unknown = self.branch().upper(torch.cat([inputs, weak])).split([len(labels), len(weak)])
        supervised = F.cross_entropy(self.branch().head(known), labels)
        return {"labelled": supervised, "entropy": self.settings.entropy_weight * self._pool_loss(unknown)}

    def _pool_loss(self, features: Tensor) -> Tensor:
        return entropy(self.branch().head(features))


class MinimaxEntropy(Entropy):
    """MME (Saito et al., 2019): the head raises the entropy on the pool, and the backbone lowers it."""

    def _pool_loss(self, features: Tensor) -> Tensor:
        with_gradient_reversed = 2 * features.detach() - features
        return -entropy(self.branch().head(with_gradient_reversed))
