"""Label propagation (Zhou et al., 2004): class probabilities spread between images that look alike."""

import torch
from torch import Tensor
from torch.nn import functional as F

_ROUNDS = 10
_SIMILARITIES_AT_ONCE = 2**24


class NeighbourGraph:
    """Each image is joined to its nearest ones by cosine. Memory grows with the edges, not the pairs."""

    def __init__(self, points: Tensor, neighbours: int) -> None:
        unit = F.normalize(points - points.mean(dim=0), dim=1)
        count = len(unit)
        nearest = []
        for block in torch.arange(count).split(max(1, _SIMILARITIES_AT_ONCE // count)):
            similarities = unit[block] @ unit.T
            similarities[torch.arange(len(block)), block] = -1
            nearest.append(similarities.topk(neighbours))
        origins = torch.arange(count).repeat_interleave(neighbours)
        ends = torch.cat([block.indices for block in nearest]).flatten()
        weights = torch.cat([block.values for block in nearest]).flatten().clamp(min=0).pow(3).repeat(2)
        edges = torch.stack([torch.cat([origins, ends]), torch.cat([ends, origins])])
        degrees = torch.zeros(count).index_add_(0, edges[0], weights).clamp(min=1e-6)
        weights = weights / degrees[edges].prod(dim=0).sqrt()
        with torch.sparse.check_sparse_tensor_invariants():  # Torch warns unless it is told yes or no.
            self._matrix = torch.sparse_coo_tensor(edges, weights, (count, count)).coalesce()

    def neighbour_means(self, points: Tensor) -> Tensor:
        return self._matrix @ points / (self._matrix @ torch.ones(len(points), 1)).clamp(min=1e-6)

    def smooth(self, values: Tensor, reach: float) -> Tensor:
        """(images, any), in and out."""
        spread = values
        for _ in range(_ROUNDS):
            spread = values.lerp(self.neighbour_means(spread), reach)
        return spread

    def propagate(self, probabilities: Tensor, reach: float) -> Tensor:
        """(images, classes), in and out. `reach` is the neighbours' share in each round."""
        spread = probabilities
        for _ in range(_ROUNDS):
            spread = torch.lerp(probabilities, self._matrix @ spread, reach)
        return F.normalize(spread, p=1, dim=1)
