"""A ViT's last block, at a small part of its cost: only the class token is read after it."""

from typing import Any

from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F


class ClassTokenBlock(nn.Module):
    """From (batch, tokens, width) to (batch, 1, width)."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        # The same names as the block's, which stored weights go by.
        self.norm1, self.attn, self.ls1 = block.norm1, block.attn, block.ls1
        self.norm2, self.mlp, self.ls2 = block.norm2, block.mlp, block.ls2
        # Any other weight belongs to a step, such as a norm of the keys, that the short way leaves out.
        plain = {"qkv.weight", "qkv.bias", "proj.weight", "proj.bias"}
        self._is_plain = type(block.attn) is Attention and block.attn.state_dict().keys() == plain

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        attended = _attend_from_first(self.attn, normed) if self._is_plain else self.attn(normed)[:, :1]
        token = tokens[:, :1] + self.ls1(attended)
        return token + self.ls2(self.mlp(self.norm2(token)))


def _attend_from_first(attention: Any, tokens: Tensor) -> Tensor:
    """With one query, the keys' and values' weights can be applied to it and to the result, not each token.

    The keys' bias adds the same to every score, so it drops out.
    """
    heads, width = attention.num_heads, tokens.shape[2]
    (to_query, to_keys, to_values), biases = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
    query = F.linear(tokens[:, 0], to_query, biases[0]).unflatten(1, (heads, -1)) * attention.scale
    sought = query.transpose(0, 1) @ to_keys.view(heads, -1, width)  # (heads, batch, width)
    shares = (tokens @ sought.permute(1, 2, 0)).transpose(1, 2).softmax(dim=2)  # (batch, heads, tokens)
    values = (shares @ tokens).transpose(0, 1) @ to_values.view(heads, -1, width).transpose(1, 2)
    return attention.proj(values.transpose(0, 1).flatten(1) + biases[2])[:, None]
