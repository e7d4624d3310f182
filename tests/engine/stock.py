"""The obvious slow way: the stock model and processor, one image at a time and with no cache."""

from contextlib import ExitStack

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from unmirage.weights import Checkpoint


class Stock:
    def __init__(self, engine):
        folder = Checkpoint(engine.settings.model).folder
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.model.requires_grad_(False).to(engine.device)
        self.processor = AutoProcessor.from_pretrained(folder)
        self.family = type(engine.family)(self.model, self.processor, engine.settings)
        self.blocks = self.family.decoder.layers

    def inputs(self, image, text):
        prompt = [self.family.template(text, with_image=image is not None)]
        options = {"images": [image], **self.family.image_options} if image else {}
        return self.processor(text=prompt, return_tensors="pt", **options).to(self.model.device)

    def generate(self, image, text, limit):
        inputs = self.inputs(image, text)
        output = self.model.generate(**inputs, max_new_tokens=limit, do_sample=False)
        tokens = output[0, inputs["input_ids"].shape[1] :].tolist()
        return tokens[:-1] if tokens[-1] in self.family.stop_tokens else tokens

    def forward(self, image, text, tokens=(), hooks=(), pixels=lambda x: x):
        """The last logits [vocabulary] and each block's output [tokens, d].

        `hooks` are pairs of a module and a function that changes its output.
        """
        inputs = self.inputs(image, text)
        for name, added in ("input_ids", tokens), ("attention_mask", 1), ("mm_token_type_ids", 0):
            if name in inputs:
                added = inputs[name].new_tensor(added).expand(1, len(tokens))
                inputs[name] = torch.cat([inputs[name], added], dim=1)
        outputs = []
        model = self.model
        if image is not None:
            inputs["pixel_values"] = pixels(inputs["pixel_values"])
        elif hasattr(model, "qformer"):
            model, inputs = model.language_model, {"input_ids": inputs["input_ids"]}
        taps = [(block, lambda x: outputs.append(x[0])) for block in self.blocks]
        with ExitStack() as stack:
            for module, change in [*hooks, *taps]:
                stack.enter_context(module.register_forward_hook(lambda _, __, x, f=change: f(x)))
            return model(**inputs).logits[0, -1], outputs
