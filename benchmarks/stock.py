"""The baselines: plain transformers, used as well as it can be. As a script, a paper's script."""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor
from transformers.utils import logging


class Stock:
    def __init__(self, model: str, device: str, dtype: str) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.processor = AutoProcessor.from_pretrained(model)
        self.processor.tokenizer.padding_side = "left"
        if hasattr(self.processor.image_processor, "do_image_splitting"):
            self.processor.image_processor.do_image_splitting = False
        self.model: Any = AutoModelForImageTextToText.from_pretrained(
            model, dtype=dtype, device_map=device, attn_implementation="sdpa"
        ).requires_grad_(False)

    def inputs(self, paths: Sequence[str], prompt: str, answers: Sequence[str] = ()) -> Any:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        text = self.processor.apply_chat_template([turn], add_generation_prompt=True)
        texts = [f"{text} {answer}" for answer in answers] or [text] * len(paths)
        images = [[Image.open(path).convert("RGB")] for path in paths]
        inputs = self.processor(text=texts, images=images, padding=True, return_tensors="pt")
        return inputs.to(self.model.device, self.model.dtype)

    @torch.inference_mode()
    def caption(self, paths: Sequence[str], prompt: str, tokens: int) -> list[str]:
        inputs = self.inputs(paths, prompt)
        output = self.model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        new = output[:, inputs["input_ids"].shape[1] :]
        return [text.strip() for text in self.processor.batch_decode(new, skip_special_tokens=True)]

    @torch.inference_mode()
    def next_token(self, path: str, prompt: str) -> Tensor:
        inputs = self.inputs([path], prompt)
        return self.model(**inputs, logits_to_keep=1, use_cache=False).logits[0, -1].softmax(-1)

    def steer(self, layer: int, shift: Tensor) -> None:
        """SAVE's hook: on the prompt's pass alone."""
        block, shift = self.model.get_decoder().layers[layer], shift.to(self.model.device)
        block.register_forward_hook(lambda _, __, x: x + shift.to(x) if x.shape[1] > 1 else x)


def main(
    model: dict[str, str], paths: list[str], prompt: str, tokens: int, batch: int, steer: Any
) -> None:
    stock = Stock(**model)
    if steer:
        stock.steer(steer["layer"], torch.tensor(steer["shift"]))
    started = time.perf_counter()
    batches = (paths[start : start + batch] for start in range(0, len(paths), batch))
    captions = [text for part in batches for text in stock.caption(part, prompt, tokens)]
    print(json.dumps({"captions": captions, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(**json.loads(Path(sys.argv[1]).read_text()))
