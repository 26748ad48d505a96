"""SigLIP2-B (Tschannen et al., 2025): one file holds its image side, which timm runs, and its text side."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.labels.names import name_key

NAME = "vit_base_patch16_siglip_224.v2_webli"
_REPOSITORY = "timm/ViT-B-16-SigLIP2"
_WEIGHTS, TOKENIZER = "open_clip_model.safetensors", "tokenizer.json"
_IMAGE_PREFIX, _BLOCK_PREFIX = "visual.trunk.", "text.transformer.resblocks."
_VOCABULARY = "text.token_embedding.weight"
_HEAD_WIDTH = 64
_NAMES_AT_ONCE = 32
_SIGNS = {
    r"<=|≤": "at most",
    r">=|≥": "at least",
    r"<": "less than",
    r">": "more than",
    r"\+": "plus",
    r"(?<=\w)-(?=$|\s)|(?<![\w\s])-(?=\d)": "minus",
    r"%": "percent",
    r"(?<=\d)\.(?=\d)": "point",
}
# From OpenCLIP's names for a block's layers to torch's.
_LAYERS = {
    "attn": "self_attn",
    "mlp.c_fc": "linear1",
    "mlp.c_proj": "linear2",
    "ln_1": "norm1",
    "ln_2": "norm2",
}


def image_weights() -> dict[str, Tensor]:
    return _weights_under(_IMAGE_PREFIX, _download(_WEIGHTS))


def text_files(weights: Path | None) -> tuple[Path, Path] | None:
    """The weights and the tokenizer. None if `weights` lacks the text side, or a tokenizer beside it."""
    if weights is None:
        return _download(_WEIGHTS), _download(TOKENIZER)
    if weights.suffix != ".safetensors" or not weights.with_name(TOKENIZER).is_file():
        return None
    with safe_open(weights, "pt") as file:
        return (weights, weights.with_name(TOKENIZER)) if _VOCABULARY in set(file.keys()) else None


def prompts(class_names: Sequence[str]) -> list[str]:
    """Lower case with no punctuation, as the model was trained, unless two names differ only in that."""
    names = [name.encode(errors="replace").decode() for name in class_names]
    plain = list(map(_in_words, names))
    uses = Counter(words for words, _ in set(zip(plain, map(name_key, names), strict=True)))
    return [
        f"a picture of {words if uses[words] == 1 else name.lower()}"
        for name, words in zip(names, plain, strict=True)
    ]


def _in_words(name: str) -> str:
    for sign, word in _SIGNS.items():
        name = re.sub(sign, f" {word} ", name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_-]|(?<=\d)[/:,](?=\d)", " ", name)
    return " ".join(spaced.translate(str.maketrans("", "", string.punctuation)).lower().split())


@torch.no_grad()
def embed_texts(texts: Sequence[str], weights: Path, tokenizer_file: Path) -> Tensor:
    """(texts, width), at unit length, in the space of the image features."""
    from tokenizers import Tokenizer

    state = _weights_under("text.", weights)
    positions = state["positional_embedding"]
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_truncation(len(positions))
    tokenizer.enable_padding(length=len(positions))
    tokens = torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(list(texts))])
    blocks = _text_blocks(_weights_under(_BLOCK_PREFIX, weights), positions.shape[1])
    last = torch.cat(
        [blocks(state["token_embedding.weight"][x] + positions)[:, -1] for x in tokens.split(_NAMES_AT_ONCE)]
    )
    normed = F.layer_norm(last, last.shape[1:], state["ln_final.weight"], state["ln_final.bias"], 1e-6)
    return F.normalize(
        F.linear(normed, state["text_projection.weight"], state["text_projection.bias"]), dim=1
    )


def _text_blocks(state: dict[str, Tensor], width: int) -> nn.Module:
    def block() -> nn.Module:
        return nn.TransformerEncoderLayer(
            width,
            width // _HEAD_WIDTH,
            4 * width,
            activation=lambda x: F.gelu(x, approximate="tanh"),
            layer_norm_eps=1e-6,
            batch_first=True,
            norm_first=True,
            device="meta",
        )

    blocks = nn.Sequential(*(block() for _ in {name.partition(".")[0] for name in state}))
    renamed = {re.sub("|".join(_LAYERS), lambda old: _LAYERS[old[0]], name): x for name, x in state.items()}
    blocks.load_state_dict(renamed, assign=True)
    return blocks.eval()


def _weights_under(prefix: str, weights: Path) -> dict[str, Tensor]:
    """Mapped from the file, so the vocabulary's 800 MB are not read."""
    with safe_open(weights, "pt") as file:
        return {
            name.removeprefix(prefix): file.get_tensor(name)
            for name in list(file.keys())
            if name.startswith(prefix)
        }


def _download(name: str) -> Path:
    """Once downloaded, a file is read from disk with no call to the hub."""
    cached = try_to_load_from_cache(_REPOSITORY, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(_REPOSITORY, name))
