"""Random weights and pictures, for a machine with no network."""

from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image

from tests import tiny
from unmirage.samples import Sample

_TEXT = {"vocab_size": 32064, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3}
_VISION = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "image_size": 336,
    "patch_size": 14,
}


def save_llava(folder: Path, device: torch.device, full_size: bool) -> str:
    """LLaVA-1.5-7B's shape, whose language model is LlamaConfig's default."""
    shape = (hf.LlamaConfig(**_TEXT), _VISION) if full_size else ()
    config, processor = tiny.llava(*shape)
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
