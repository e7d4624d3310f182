"""What the engine needs to know of a model. A family overrides where it differs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn

from unmirage.errors import UnmirageError
from unmirage.settings import ModelSettings, require_short

Tensors = dict[str, Tensor]
Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Vision:
    """All that a prompt needs of an image, and so all that is cached."""

    ids: Tensor
    """[span] The tokens that stand for the image, with any separators between its tiles."""
    features: Tensor
    """[n, d] The output of the vision path, as far as it is the same for every prompt."""
    layout: Tensor
    """The family's own note of the image's shape."""


@dataclass(frozen=True, eq=False)
class Prompt:
    ids: list[int]
    slots: Indices
    """[n] Where the image tokens are."""
    image: Tensor | None
    """[n, d] Their embeddings."""
    positions: Indices
    """[axes, len(ids)] Rotary positions, which need not be the tokens' indices."""

    def positions_of(self, start: int, stop: int) -> Indices:
        """[axes, stop - start] Past the prompt, every axis counts on from its last token."""
        last = len(self.ids) - 1
        if stop == start + 1 and start > last:  # a decoding step, in one operation
            return self.positions[:, last:] + (start - last)
        index = np.arange(start, stop)
        return self.positions[:, np.minimum(index, last)] + np.maximum(index - last, 0)


class Family:
    model_types: ClassVar[tuple[str, ...]]
    """The values of `model_type` in config.json that this family serves."""

    def __init__(self, model: Any, processor: Any, settings: ModelSettings) -> None:
        self.model = model
        self.processor = processor
        self.tokenizer = processor.tokenizer
        self.settings = settings
        self.image_token = str(processor.image_token)
        self.image_token_id: int = self.tokenizer.convert_tokens_to_ids(self.image_token)
        self.system_prompt = self._plain(settings.system_prompt)
        self._pieces: dict[int, str] = {}

    # Where things are

    @property
    def decoder(self) -> Any:
        """The language model, with `embed_tokens`, `rotary_emb`, `layers` and `norm`."""
        return self.model.get_decoder()

    @property
    def dtype(self) -> torch.dtype:
        """Not the whole model's, whose first parameter may be one that is kept in float32."""
        return self.decoder.dtype

    @property
    def vision_layers(self) -> Sequence[nn.Module]:
        raise NotImplementedError

    @cached_property
    def stop_tokens(self) -> frozenset[int]:
        stops = self.model.generation_config.eos_token_id
        stops = stops if isinstance(stops, list) else [stops]
        return frozenset({*stops, self.tokenizer.eos_token_id} - {None})

    # From pixels to embeddings

    @property
    def max_image_tokens(self) -> int:
        """The most tokens that one image can take, for planning memory."""
        raise NotImplementedError

    @property
    def image_options(self) -> dict[str, Any]:
        """Keywords for the image processor."""
        return {}

    def preprocess(self, image: Image) -> Tensors:
        """`input_ids` [1, span], and the vision path's inputs, which join along dimension 0."""
        inputs = self.processor(
            images=[image],
            text=[self.image_token],
            add_special_tokens=False,
            return_tensors="pt",
            **self.image_options,
        )
        return dict(inputs)

    def encode(self, images: Sequence[Tensors]) -> list[Vision]:
        device = self.model.device
        pixels = torch.cat([image["pixel_values"] for image in images]).to(device, self.dtype)
        layouts = torch.stack([self.layout(image) for image in images])
        features = self.features(pixels, layouts.to(device))
        spans = [image["input_ids"][0] for image in images]
        return [Vision(*parts) for parts in zip(spans, features, layouts, strict=True)]

    def layout(self, image: Tensors) -> Tensor:
        return torch.zeros(0, dtype=torch.long)

    def features(self, pixels: Tensor, layouts: Tensor) -> Sequence[Tensor]:
        """[n, d] for each image."""
        raise NotImplementedError

    def embed(self, vision: Vision, text: str) -> Tensor:
        """[image tokens, d] Prompts share a prefix only where this is the same tensor."""
        return vision.features

    def patches(self, vision: Vision, size: tuple[int, int]) -> Tensor | None:
        """[image tokens, 4] Left, top, right and bottom of what each token sees, from 0 to 1.

        A token that sees nothing has NaN, and a family without such a map returns None.
        """
        return None

    # From text to tokens

    def template(self, text: str, with_image: bool) -> str:
        """The whole prompt, up to where the answer starts."""
        if not self.processor.chat_template:
            raise UnmirageError(f"--model {self.settings.model} lacks a chat_template.jinja")
        content = [{"type": "image"}] * with_image + [{"type": "text", "text": text}]
        turns = [{"role": "user", "content": content}]
        if system := self.system_prompt:
            turns.insert(0, {"role": "system", "content": [{"type": "text", "text": system}]})
        return self.processor.apply_chat_template(turns, add_generation_prompt=True)

    def tokenize(self, text: str, with_image: bool) -> list[int]:
        """The prompt, with one image token where the image goes."""
        return self._encode(self.template(text, with_image))

    def positions(self, ids: Indices, vision: Vision | None) -> Indices:
        return np.arange(len(ids))[None]

    def prompt(self, text: str, vision: Vision | None) -> Prompt:
        require_short(text)
        text = self._plain(text)
        ids = self.tokenize(text, vision is not None)
        if vision is not None:
            at = ids.index(self.image_token_id)
            ids[at : at + 1] = vision.ids.tolist()
        if len(ids) >= (limit := self.decoder.config.max_position_embeddings):
            raise UnmirageError(f"a prompt of {len(ids):,} tokens is past the model's {limit:,}")
        array = np.array(ids)
        slots = np.flatnonzero(array == self.image_token_id)
        image = None if vision is None else self.embed(vision, text)
        return Prompt(ids, slots, image, self.positions(array, vision))

    def answer_tokens(self, answer: str) -> list[int]:
        """`answer` as the model would write it, which depends on how the prompt ends."""
        prompt = self.template("?", with_image=False)
        gap = "" if prompt[-1].isspace() else " "
        return self._encode(prompt + gap + self._plain(answer))[len(self._encode(prompt)) :]

    def tokens_after(self, before: str, text: str) -> list[int]:
        """`text` as it is tokenized in mid-answer, where `before` comes just ahead of it."""
        anchor = self.tokenizer.encode(before, add_special_tokens=False)
        return self.tokenizer.encode(before + text, add_special_tokens=False)[len(anchor) :]

    @cached_property
    def yes_and_no(self) -> tuple[int, int]:
        return self.answer_tokens("Yes")[0], self.answer_tokens("No")[0]

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)

    def piece(self, token: int) -> str:
        """The text that `token` adds, with the leading space that decoding it alone may drop."""
        if token not in self._pieces:
            anchor = self.tokenizer.encode("a", add_special_tokens=False)
            self._pieces[token] = self.text([*anchor, token])[len(self.text(anchor)) :]
        return self._pieces[token]

    def _encode(self, text: str) -> list[int]:
        bos = self.tokenizer.bos_token
        return self.tokenizer.encode(text, add_special_tokens=not (bos and text.startswith(bos)))

    def _plain(self, text: str) -> str:
        """Drops control tokens, so that nobody's text can end a turn or claim an image."""
        while self._control_tokens.search(text):
            text = self._control_tokens.sub("", text).strip()
        return text

    @cached_property
    def _control_tokens(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        names = {"<image>", self.image_token, *(token.content for token in added if token.special)}
        return re.compile("|".join(map(re.escape, sorted(names))))


def grid(rows: int, columns: int, box: Sequence[float] = (0, 0, 1, 1)) -> Tensor:
    """[rows, columns, 4] The cells of `box`, each as left, top, right and bottom."""
    left, top, right, bottom = box
    xs, ys = torch.linspace(left, right, columns + 1), torch.linspace(top, bottom, rows + 1)
    sides = torch.broadcast_tensors(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None])
    return torch.stack(sides, dim=-1)
