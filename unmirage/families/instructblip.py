"""InstructBLIP: a Q-Former reads the image together with the prompt, so no prefix is shared."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from unmirage.families.base import Family, Tensors, Vision


class InstructBlip(Family):
    model_types = ("instructblip",)

    @property
    def decoder(self) -> Any:
        return self.model.language_model.get_decoder()

    @property
    def vision_layers(self) -> Sequence[nn.Module]:
        return self.model.vision_model.encoder.layers

    @property
    def max_image_tokens(self) -> int:
        return self.model.config.num_query_tokens

    def preprocess(self, image: Image) -> Tensors:
        span = torch.full((1, self.max_image_tokens), self.image_token_id)
        return {"input_ids": span, **self.processor.image_processor(image, return_tensors="pt")}

    def features(self, pixels: Tensor, layouts: Tensor) -> Sequence[Tensor]:
        return self.model.vision_model(pixels).last_hidden_state.unbind()

    def embed(self, vision: Vision, text: str) -> Tensor:
        model = self.model
        longest = model.config.qformer_config.max_position_embeddings
        instruction = self.processor.qformer_tokenizer(
            self.template(text, with_image=True),
            truncation=True,
            max_length=longest,
            return_tensors="pt",
        )
        ids = instruction["input_ids"].to(model.query_tokens.device)
        queries = model.qformer(
            input_ids=ids,
            attention_mask=ids.new_ones(1, self.max_image_tokens + ids.shape[1]),
            query_embeds=model.query_tokens,
            encoder_hidden_states=vision.features[None],
        )
        return model.language_projection(queries[0][0, : self.max_image_tokens])

    def template(self, text: str, with_image: bool) -> str:
        return f"{self.system_prompt} {text}".strip()

    def tokenize(self, text: str, with_image: bool) -> list[int]:
        return [self.image_token_id] * with_image + super().tokenize(text, with_image)
