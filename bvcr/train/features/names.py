"""The class names as features, for a backbone that has a text side."""

from collections.abc import Sequence
from contextlib import closing

import torch
from torch import Tensor, nn

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.logs import only_errors_from
from bvcr.train.features.bank import FeatureKey
from bvcr.train.features.cache import TrunkCache
from bvcr.train.models import siglip

_VIEW = "text"


def name_features(key: FeatureKey, classes: Sequence[str], reporter: Reporter) -> Tensor | None:
    """(classes, width), at unit length."""
    if key.backbone != siglip.NAME:
        return None
    try:
        with only_errors_from("huggingface_hub"):
            files = siglip.text_files(key.weights)
        if files is None:
            reporter.say(
                f"The class names are not used: that takes SigLIP2's text side in {key.weights}, "
                "and tokenizer.json beside it."
            )
            return None
        prompts = siglip.prompts(classes)
        identity = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        with closing(TrunkCache(nn.Identity(), identity)) as cache:
            held = {text: x for text in prompts if (x := cache.read(_VIEW, text)) is not None}
            if missing := [text for text in dict.fromkeys(prompts) if text not in held]:
                new = siglip.embed_texts(missing, *files)
                cache.write(_VIEW, computed := dict(zip(missing, new, strict=True)))
                held |= computed
    except (BvcrError, MemoryError):
        raise
    except Exception as error:  # The hub, the tokenizer and safetensors each raise types of their own.
        raise BvcrError(f"Cannot load SigLIP2's text side: {' '.join(str(error).split())[:200]}") from error
    return torch.stack([held[text] for text in prompts])
