"""A ViT's blocks, written as ONNX directly. Traced, they take most of an export's time, and twice the nodes.

Every export is checked against torch's own blocks, which holds the two forms together.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import onnx_ir as ir
import torch
from timm.layers import GELU, Attention, GELUTanh, LayerScale, Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

Stacks = Mapping[str, Sequence[Block]]
"""Blocks that follow each other, by a name."""

_PLACEHOLDER_DOMAIN, _RUNTIME_DOMAIN = "bvcr", "com.microsoft"
_LAYERS = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")
_WEIGHTS = {f"{layer}.{part}" for layer in _LAYERS for part in ("weight", "bias")}


class _Placeholder(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, tokens: Tensor) -> Tensor:
        like: dict[str, Any] = {"dtype": tokens.dtype, "shape": tokens.shape, "version": 1}
        return torch.onnx.ops.symbolic(f"{_PLACEHOLDER_DOMAIN}::Stack", [tokens], {"name": self.name}, **like)


@contextmanager
def blocks_set_aside(model: nn.Module) -> Iterator[Stacks]:
    """Meanwhile each stack of plain blocks is traced as one node, which `write_blocks` then replaces."""
    stacks: dict[str, list[Any]] = {}
    with ExitStack() as undo:
        for name, owner in list(model.named_modules()):
            if isinstance(blocks := getattr(owner, "blocks", None), nn.Sequential) and (
                plain := list(itertools.takewhile(_is_plain, blocks))
            ):
                stacks[name] = plain
                undo.callback(setattr, owner, "blocks", blocks)
                owner.blocks = nn.Sequential(_Placeholder(name), *blocks[len(plain) :]).eval()
        yield stacks


def _is_plain(block: Any) -> bool:
    return (
        type(block) is Block
        and (type(block.attn), type(block.mlp)) == (Attention, Mlp)
        and type(block.mlp.act) in (nn.GELU, GELU, GELUTanh)
        and all(isinstance(norm, nn.LayerNorm) for norm in (block.norm1, block.norm2))
        and all(type(scale) in (LayerScale, nn.Identity) for scale in (block.ls1, block.ls2))
        and block.state_dict().keys() - {"ls1.gamma", "ls2.gamma"} == _WEIGHTS
        and all(isinstance(x, nn.Identity) for x in (block.attn.q_norm, block.attn.k_norm, block.mlp.norm))
    )


def write_blocks(model: ir.Model, stacks: Stacks) -> None:
    """In fp16, which is meant for a GPU, with ONNX Runtime's fused operators. Else with standard ones."""
    graph = model.graph
    for node in [node for node in graph if node.domain == _PLACEHOLDER_DOMAIN]:
        name, (tokens,) = node.attributes["name"].as_string(), node.inputs
        assert tokens is not None
        is_half = stacks[name][0].norm1.weight.dtype == torch.float16
        writer = (_FusedWriter if is_half else _Writer)(graph, name)
        result = writer.stack(tokens, stacks[name])
        ir.convenience.replace_nodes_and_values(graph, node, [node], writer.nodes, node.outputs, [result])
        graph.opset_imports.update({_RUNTIME_DOMAIN: 1} if is_half else {})
    graph.opset_imports.pop(_PLACEHOLDER_DOMAIN, None)


class _Writer:
    dtype = torch.float32

    def __init__(self, graph: ir.Graph, name: str) -> None:
        self._graph, self._names = graph, (f"{name}.written.{number}" for number in itertools.count())
        self.nodes: list[ir.Node] = []

    def stack(self, tokens: ir.Value, blocks: Sequence[Any]) -> ir.Value:
        normed = self.norm(tokens, blocks[0].norm1)
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            attended = self.attend(normed, block.attn)
            tokens, normed = self.add_and_norm(tokens, attended, block.attn.proj, block.ls1, block.norm2)
            hidden = self.linear(normed, block.mlp.fc1.weight, block.mlp.fc1.bias)
            form = (
                "tanh" if type(block.mlp.act) is GELUTanh else getattr(block.mlp.act, "approximate", "none")
            )
            hidden = self.op("Gelu", hidden, approximate=form)
            if following:
                tokens, normed = self.add_and_norm(tokens, hidden, block.mlp.fc2, block.ls2, following.norm1)
        return self.op("Add", tokens, self.linear(hidden, *_scaled(block.mlp.fc2, block.ls2)))

    def attend(self, normed: ir.Value, attention: Any) -> ir.Value:
        scales = torch.tensor([attention.scale, 1, 1]).repeat_interleave(len(attention.qkv.bias) // 3)
        packed = self.linear(normed, attention.qkv.weight * scales[:, None], attention.qkv.bias * scales)
        by_head = self.op("Reshape", packed, torch.tensor([0, 0, 3 * attention.num_heads, -1]))
        by_head = self.op("Transpose", by_head, perm=[0, 2, 1, 3])
        queries, keys, values = self.ops(3, "Split", by_head, axis=1, num_outputs=3)
        scores = self.op("MatMul", queries, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        attended = self.op("MatMul", self.op("Softmax", scores, axis=-1), values)
        return self.op("Reshape", self.op("Transpose", attended, perm=[0, 2, 1, 3]), torch.tensor([0, 0, -1]))

    def add_and_norm(
        self, tokens: ir.Value, inputs: ir.Value, layer: nn.Module, scale: nn.Module, norm: Any
    ) -> tuple[ir.Value, ir.Value]:
        """The `tokens` plus the scaled `layer`'s outputs, as they are and through the `norm`."""
        tokens = self.op("Add", tokens, self.linear(inputs, *_scaled(layer, scale)))
        return tokens, self.norm(tokens, norm)

    def norm(self, tokens: ir.Value, norm: Any) -> ir.Value:
        return self.op("LayerNormalization", tokens, norm.weight, norm.bias, epsilon=norm.eps, axis=-1)

    def linear(self, inputs: ir.Value, weight: Tensor, bias: Tensor) -> ir.Value:
        return self.op("Add", self.op("MatMul", inputs, weight.T), bias)

    def op(self, kind: str, *inputs: ir.Value | Tensor, **attributes: Any) -> ir.Value:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(
        self, count: int, kind: str, *inputs: ir.Value | Tensor, domain: str = "", **attributes: Any
    ) -> Sequence[ir.Value]:
        """One node, with `count` outputs."""
        given = [self._stored(x) if isinstance(x, Tensor) else x for x in inputs]
        outputs = [ir.Value(name=next(self._names)) for _ in range(count)]
        self.nodes.append(
            ir.node(kind, given, attributes, domain=domain, outputs=outputs, name=next(self._names))
        )
        return outputs

    def _stored(self, tensor: Tensor) -> ir.Value:
        numbers = (tensor.to(self.dtype) if tensor.is_floating_point() else tensor).detach().contiguous()
        name = next(self._names)
        value = ir.Value(name=name, const_value=ir.tensor(numbers.numpy(), name=name))
        self._graph.register_initializer(value)
        return value


class _FusedWriter(_Writer):
    dtype = torch.float16

    def attend(self, normed: ir.Value, attention: Any) -> ir.Value:
        weights = attention.qkv.weight.T, attention.qkv.bias
        sizes = {"num_heads": attention.num_heads, "scale": attention.scale}
        return self.op("Attention", normed, *weights, domain=_RUNTIME_DOMAIN, **sizes)

    def add_and_norm(
        self, tokens: ir.Value, inputs: ir.Value, layer: nn.Module, scale: nn.Module, norm: Any
    ) -> tuple[ir.Value, ir.Value]:
        weight, bias = _scaled(layer, scale)
        parts = self.op("MatMul", inputs, weight.T), tokens, norm.weight, norm.bias, bias
        normed, *unused, tokens = self.ops(
            4, "SkipLayerNormalization", *parts, domain=_RUNTIME_DOMAIN, epsilon=norm.eps
        )
        for statistic in unused:
            statistic.name = ""
        return tokens, normed


def _scaled(layer: Any, scale: nn.Module) -> tuple[Tensor, Tensor]:
    """The weight and the bias of one layer that does what the two do."""
    gamma = scale.gamma.float() if isinstance(scale, LayerScale) else torch.ones(1)
    return layer.weight * gamma[:, None], layer.bias * gamma
