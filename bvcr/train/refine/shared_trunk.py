"""A trunk that trains with the branches. Every method then gets its outputs from one pass."""

import torch
from timm.layers import PatchDropout
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from bvcr.train.refine.methods.base import Losses, Method
from bvcr.train.refine.sampler import Batch, Step


class WithTrunk(nn.Module):
    """Takes steps of pixels. The method's stages become one, since each would move the trunk."""

    stages = 1

    def __init__(self, trunk: nn.Module, method: Method, patch_dropout: float) -> None:
        super().__init__()
        for vit in trunk.modules():
            if isinstance(vit, VisionTransformer) and vit.patch_embed.num_patches > 1:
                vit.patch_drop = PatchDropout(patch_dropout, vit.num_prefix_tokens)
        self._dropouts = [layer for layer in trunk.modules() if isinstance(layer, PatchDropout)]
        # Batches are small and mix the domains, so batch normalisation keeps its pretrained statistics.
        self.trunk, self.method = trunk.requires_grad_().eval(), method

    def forward(self, step: Step, _stage: int) -> Losses:
        step = self._through_trunk(step)
        stages = (self.method(step, stage) for stage in range(self.method.stages))
        return {name: loss for losses in stages for name, loss in losses.items()}

    def _with_dropout(self, pixels: Tensor) -> Tensor:
        for layer in self._dropouts:
            layer.train()
        outputs = self.trunk(pixels)
        self.trunk.eval()
        return outputs

    def _through_trunk(self, step: Step) -> Step:
        """A pool batch is learnt from in its last view. The others only give pseudo-labels."""
        learnt = [*step.source.views, *step.labelled.views, *(pool.views[-1] for pool in step.pools)]
        outputs = iter(self._with_dropout(torch.cat(learnt)).split([len(view) for view in learnt]))

        def through(batch: Batch, answered: tuple[Tensor, ...]) -> Batch:
            with torch.no_grad():
                answers = [self.trunk(view) for view in answered]
            return batch._replace(views=(*answers, *(next(outputs) for _ in batch.views[len(answered) :])))

        return step._replace(
            source=through(step.source, ()),
            labelled=through(step.labelled, ()),
            pools=tuple(through(pool, pool.views[:-1]) for pool in step.pools),
        )
