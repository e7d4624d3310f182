"""Each baseline against a plain reading of its formula, on the stock model of every family."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from unmirage.engine.method import BASE, Request
from unmirage.engine.scene import Branch
from unmirage.images import pixel_digest
from unmirage.methods import build
from unmirage.methods.formulas import scaled_layers
from unmirage.methods.icd import Icd
from unmirage.methods.kit import Kit
from unmirage.methods.vti import Vti, differences, principal_direction

TEXT, TOKENS = "Please describe this image in detail.", [30, 41, 52]
close = partial(assert_close, atol=3e-3, rtol=1e-3)


def check(engine, method, pictures, plain):
    """After three tokens, decoded one at a time and in a batch, the logits are `plain`'s."""

    async def job(scene):
        branch = Branch(TEXT)
        for part in method.parts:
            branch = await part.prepare(scene, branch)
        request = Request(scene, branch, method.parts, limit=9)
        return [await request.logits(scene.lane, TOKENS[:n]) for n in range(len(TOKENS) + 1)][-1]

    for image, ours in zip(pictures, engine.map(job, pictures[:2], method.rows), strict=False):
        close(ours, plain(image))


def named(engine, name, **settings):
    return build({name: settings}, Kit(engine))


def forbid_unlikely(logits, clean, share):
    return torch.where(clean.softmax(-1) >= share * clean.softmax(-1).max(), logits, -torch.inf)


def rescaled(x, shift):
    return x.norm(dim=-1, keepdim=True) * normalize(normalize(x, dim=-1) + shift, dim=-1)


def test_vcd(family_engine, stock, pictures):
    def plain(image):
        kept = math.prod(1 - 1e-5 - 0.00499 / (1 + math.exp(6 - 12 * i / 999)) for i in range(501))
        random = np.random.default_rng(int(pixel_digest(image), 16))

        def noised(x):
            noise = torch.from_numpy(random.standard_normal(tuple(x.shape), dtype=np.float32))
            return kept**0.5 * x + (1 - kept) ** 0.5 * noise.to(x.device)

        clean = stock.forward(image, TEXT, TOKENS)[0]
        other = stock.forward(image, TEXT, TOKENS, pixels=noised)[0]
        assert kept**0.5 == pytest.approx(0.863, abs=1e-3)
        return forbid_unlikely(2 * clean - other, clean, 0.1)

    check(family_engine, named(family_engine, "vcd"), pictures, plain)


def test_icd(family_engine, stock, pictures):
    def plain(image):
        clean = stock.forward(image, TEXT, TOKENS)[0]
        other = stock.forward(image, f"{Icd.role} {TEXT}", TOKENS)[0]
        return forbid_unlikely(2 * clean - other, clean, 0.1)

    check(family_engine, named(family_engine, "icd"), pictures, plain)


def test_m3id(family_engine, stock, pictures):
    def plain(image):
        seen, blind = stock.forward(image, TEXT, TOKENS)[0], stock.forward(None, TEXT, TOKENS)[0]
        gamma = math.exp(-0.2 * len(TOKENS))
        return forbid_unlikely(seen + (1 - gamma) / gamma * (seen - blind), seen, 0.1)

    check(family_engine, named(family_engine, "m3id", decay=0.2), pictures, plain)


def test_deco(family_engine, stock, pictures):
    def plain(image):
        logits, outputs = stock.forward(image, TEXT, TOKENS)
        candidates, mass = [], 0
        for token in logits.argsort(descending=True)[:20].tolist():
            if mass < 0.9:
                candidates.append(token)
                mass += logits.softmax(-1)[token]
        head, norm = stock.model.get_output_embeddings(), stock.family.decoder.norm
        early = {layer: head(norm(outputs[layer][-1])) for layer in (1, 2)}
        best, layer = max((z.softmax(-1)[t], n) for n, z in early.items() for t in candidates)
        expected = torch.full_like(logits, -torch.inf)
        expected[candidates] = (logits + 0.6 * best * early[layer])[candidates]
        return expected

    method = named(family_engine, "deco", first_layer=8, last_layer=16)
    check(family_engine, method, pictures, plain)


def test_vista(family_engine, stock, pictures):
    def steer(x, d):
        opposed = (-torch.cosine_similarity(x, d, dim=-1)).clamp(min=0)[..., None]
        return rescaled(x, 0.17 * (1 + opposed) * normalize(d, dim=0))

    def plain(image):
        seen, blind = stock.forward(image, TEXT)[1], stock.forward(None, TEXT)[1]
        hooks = [
            (block.mlp, partial(steer, d=a[-1] - b[-1]))
            for block, a, b in zip(stock.blocks, seen, blind, strict=True)
        ]
        logits, outputs = stock.forward(image, TEXT, TOKENS, hooks)
        head = stock.model.get_output_embeddings()
        return 0.7 * logits + 0.3 * (head(outputs[2][-1]) + head(outputs[3][-1])) / 2

    check(family_engine, named(family_engine, "vista", first_layer=16), pictures, plain)


def test_devils(family_engine, stock, pictures):
    def plain(image):
        ids = stock.inputs(image, TEXT)["input_ids"][0]
        on_image = (ids == stock.family.image_token_id).nonzero()[:, 0]

        def attend(module, query, key, value, attention_mask, scaling, **_):
            key, value = (x.repeat_interleave(len(query[0]) // len(x[0]), 1) for x in (key, value))
            scores = scaling * query @ key.mT
            if module.layer_idx in (0, 1, 2):
                predicting = scores[0, :, len(ids) - 1 :]
                predicting[..., on_image] += 0.5 * predicting[..., on_image].abs().mean(dim=0)
            return ((scores + attention_mask).softmax(-1) @ value).transpose(1, 2), None

        AttentionInterface.register("plain devils", attend)
        AttentionMaskInterface.register("plain devils", eager_mask)
        config = stock.family.decoder.config
        before, config._attn_implementation = config._attn_implementation, "plain devils"
        try:
            return stock.forward(image, TEXT, TOKENS)[0]
        finally:
            config._attn_implementation = before

    check(family_engine, named(family_engine, "devils"), pictures, plain)


def vti_directions(engine, pictures):
    job = partial(differences, captions=["There is a cat.", "There is a dog."], masks=2)
    found = engine.map(job, pictures[:3])
    text, vision = (torch.cat([part[name] for part in found]) for name in ("text", "vision"))
    return {"text": principal_direction(text), "vision": principal_direction(vision)}


def test_vti(family_engine, stock, pictures):
    directions = vti_directions(family_engine, pictures)
    sites = [*stock.blocks, *stock.family.vision_layers]
    hooks = [
        (block.mlp, partial(rescaled, shift=0.09 * normalize(d.to(stock.model.device), dim=-1)))
        for block, d in zip(sites, [*directions["text"], *directions["vision"]], strict=True)
    ]
    family_engine.map(BASE.answer, pictures[:2])  # leaves unedited features in the cache
    method = Vti().along(directions, "test", family_engine.device)
    check(family_engine, method, pictures, lambda i: stock.forward(i, TEXT, TOKENS, hooks)[0])


def test_the_principal_direction_is_the_mean_plus_the_first_component():
    examples = torch.randn(9, 2, 3, generator=torch.Generator().manual_seed(0)) + 1
    flat = examples.flatten(1)
    first = torch.linalg.svd(flat - flat.mean(0)).Vh[0]
    expected = flat.mean(0) + first * torch.sign(first @ flat.mean(0))
    close(principal_direction(examples), expected.view(2, 3))


@pytest.mark.parametrize(
    "recipe",
    [
        {"vcd": {"alpha": 0}},
        {"icd": {"alpha": 0}},
        {"m3id": {"decay": 0}},
        {"deco": {"alpha": 0}},
        {"vista": {"alpha": 0, "blend": 0}},
        {"devils": {"alpha": 0}},
        {"vti": {"alpha": 0, "vision_alpha": 0}},
    ],
    ids=lambda recipe: next(iter(recipe)),
)
def test_zero_strength_is_the_base_model(engine, pictures, recipe):
    if "vti" in recipe:
        method = Vti(**recipe["vti"]).along(vti_directions(engine, pictures), "0", engine.device)
    else:
        method = build(recipe, Kit(engine))
    assert engine.map(method.answer, pictures, method.rows) == engine.map(BASE.answer, pictures)


def test_layer_ranges_scale_with_depth():
    assert scaled_layers((20, 28), 32) == tuple(range(20, 29))
    assert scaled_layers((20, 28), 16) == tuple(range(10, 15))
    assert scaled_layers((25, 30), 4) == (3,)
