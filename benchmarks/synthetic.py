"""Random weights and pictures, for a machine with no network."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image

from tests import tiny
from unmirage.samples import Sample

_TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3}


def _llava_7b() -> tuple[Any, Any]:
    """Its language model is LlamaConfig's default."""
    vision = _transformer(1024, 4096, layers=24, heads=16) | {"image_size": 336, "patch_size": 14}
    return tiny.llava(hf.LlamaConfig(vocab_size=32064, **_TOKENS), vision)


def _smolvlm_256m() -> tuple[Any, Any]:
    text = _transformer(576, 1536, layers=30, heads=9) | _TOKENS
    vision = _transformer(768, 3072, layers=12, heads=12) | {"image_size": 512, "patch_size": 16}
    return tiny.smolvlm(text | {"num_key_value_heads": 3, "vocab_size": 49280}, vision, pooling=4)


def _transformer(width: int, mlp: int, layers: int, heads: int) -> dict[str, int]:
    return {
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }


SHAPES = {"random": _llava_7b, "random-smolvlm": _smolvlm_256m}


def save_model(name: str, folder: Path, device: torch.device, full_size: bool) -> str:
    config, processor = SHAPES[name]() if full_size else tiny.llava()
    torch.manual_seed(0)
    with device:
        model = hf.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def save_pictures(folder: Path, count: int) -> list[Sample]:
    random, samples = np.random.default_rng(0), []
    for index in range(count):
        pixels = random.integers(0, 256, (12, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((640, 480)).save(path := folder / f"{index}.jpg")
        caption = " ".join(random.choice(tiny.WORDS.split(), 60))
        samples.append(Sample(str(index), str(path), (caption,)))
    return samples
