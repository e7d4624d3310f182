"""Loads a model into the adapter that its config names."""

from unmirage.errors import UnmirageError
from unmirage.families.base import Family
from unmirage.families.instructblip import InstructBlip
from unmirage.families.llava import Llava
from unmirage.families.llava_next import LlavaNext
from unmirage.families.qwen2_vl import Qwen2Vl
from unmirage.families.smolvlm import SmolVlm
from unmirage.hardware import free_memory, pick_device, pick_dtype
from unmirage.records import some_of
from unmirage.settings import ModelSettings
from unmirage.weights import Checkpoint

FAMILIES: tuple[type[Family], ...] = (SmolVlm, Llava, LlavaNext, Qwen2Vl, InstructBlip)

DECODERS = ("llama", "mistral", "qwen2", "qwen2_vl_text", "qwen2_5_vl_text")
"""Language models whose blocks take one rotary embedding and use plain attention."""

_WEIGHTS_SHARE = 0.8
"""Of a GPU's free memory. The rest is for keys, values and activations."""


def family_of(checkpoint: Checkpoint) -> type[Family]:
    served = {kind: family for family in FAMILIES for kind in family.model_types}
    kind = checkpoint.config.get("model_type")
    if kind not in served:
        raise UnmirageError(
            f"--model {checkpoint.name} is of type {kind!r}, and only {', '.join(served)} have "
            "adapters: docs/models.md shows how to add one in unmirage/families/"
        )
    if (decoder := checkpoint.text_config.model_type) not in DECODERS:
        raise UnmirageError(
            f"--model {checkpoint.name} writes with a {decoder!r} language model, and the engine "
            f"runs only {', '.join(DECODERS)}: docs/models.md shows how to add one"
        )
    return served[kind]


def load_family(checkpoint: Checkpoint, settings: ModelSettings) -> Family:
    # These take seconds to import, which a driver, a Train worker or a report need not wait for.
    from transformers import AutoModelForImageTextToText, AutoProcessor
    from transformers.utils import logging

    family = family_of(checkpoint)
    device = pick_device(settings.device)
    dtype = pick_dtype(device, settings.dtype)
    size = checkpoint.parameters * dtype.itemsize
    spread = device.type == "cuda" and size > _WEIGHTS_SHARE * free_memory(device)
    logging.disable_progress_bar()
    try:
        processor = AutoProcessor.from_pretrained(checkpoint.folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        problem = "lacks its processor's files: save the processor beside the weights"
        raise UnmirageError(f"--model {checkpoint.name} {problem}") from error
    model, loading = AutoModelForImageTextToText.from_pretrained(
        checkpoint.folder,
        dtype=dtype,
        device_map="balanced" if spread else device,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(loading["missing_keys"]):  # transformers would leave them random
        raise UnmirageError(f"--model {checkpoint.name} lacks these weights: {some_of(missing)}")
    return family(model.eval().requires_grad_(False), processor, settings)
