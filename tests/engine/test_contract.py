"""What every family must do. The reference is always the stock transformers model."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from tests import tiny
from unmirage.engine.engine import Engine
from unmirage.engine.method import BASE, Method, Request
from unmirage.engine.scene import Branch
from unmirage.methods import build
from unmirage.methods.kit import Kit
from unmirage.methods.phasing import Retrying
from unmirage.methods.psrd import Psrd, ScoutAndProject
from unmirage.methods.save import steer
from unmirage.questions import ask

PROMPTS = [
    "Please describe this image in detail.",
    "Is there a cat?",
    "Is there a tall, red person near the dog on the bench in this image, or a small bird?",
    "describe",
    "Is there a dog?",
]
LIMIT = 14
close = partial(assert_close, atol=2e-3, rtol=1e-3)


@pytest.fixture
def engine(family_engine):
    return family_engine


def read(engine, image, *args, **kwargs):
    return engine.map(lambda scene: scene.lane.read(*args, **kwargs), [image])[0]


def answers(engine, method, pictures):
    jobs = [
        (image, partial(method.answer, text=text, limit=LIMIT - index))
        for index, (image, text) in enumerate(zip(pictures, PROMPTS, strict=True))
    ]
    return [answer.tokens for _, answer in sorted(engine.stream(jobs, method.rows))]


def test_another_image_changes_the_logits(engine, pictures):
    first, second = (read(engine, image, Branch(PROMPTS[1])).logits for image in pictures[:2])
    assert (first - second).abs().max() > 0.02


def test_greedy_output_equals_generate_in_a_mixed_batch(engine, stock, pictures):
    expected = [
        stock.generate(image, text, LIMIT - index)
        for index, (image, text) in enumerate(zip(pictures, PROMPTS, strict=True))
    ]
    assert sum(map(len, expected)) > 2 * LIMIT
    assert len(stock.inputs(pictures[0], PROMPTS[0])["input_ids"][0]) > tiny.WINDOW
    assert answers(engine, BASE, pictures) == expected
    assert engine.decoder.cache.in_use == 0


def test_taps_equal_the_blocks_outputs(engine, stock, pictures):
    logits, outputs = stock.forward(pictures[1], PROMPTS[0], [30, 31])
    ours = read(engine, pictures[1], Branch(PROMPTS[0]), [30, 31], taps=(0, 1, 2, 3), history=True)
    close(ours.logits, logits)
    close(ours.taps, dict(enumerate(outputs)))


def test_a_prompt_without_the_image_equals_the_language_model(engine, stock, pictures):
    ours = read(engine, pictures[0], Branch(PROMPTS[2], view=None), [30])
    close(ours.logits, stock.forward(None, PROMPTS[2], [30])[0])


def test_rollback_and_forks_change_nothing(engine, stock, pictures):
    branch, kept = Branch(PROMPTS[0]), [30, 31, 32]

    async def wander(scene):
        await scene.lane.read(branch, [*kept, 40, 41, 42, 43])
        with scene.lane.fork() as side:
            forked = await side.read(branch, [*kept, 50])
        rolled_back = await scene.lane.read(branch, kept)
        return (
            forked.logits,
            rolled_back.logits,
            (await scene.lane.read(branch, [*kept, 60])).logits,
        )

    for image, ours in zip(pictures, engine.map(wander, pictures, rows=2), strict=True):
        endings = [50], [], [60]
        close(ours, [stock.forward(image, PROMPTS[0], kept + ending)[0] for ending in endings])


def test_shared_prefixes_change_nothing(engine, stock, pictures):
    results = engine.map(partial(ask, questions=PROMPTS, taps=(2,)), pictures[:3])
    for image, verdicts in zip(pictures, results, strict=False):
        for index, question in enumerate(PROMPTS):
            logits, outputs = stock.forward(image, question)
            close(verdicts.states[2][index], outputs[2][-1].cpu())
            close(verdicts.yes[index], logits.softmax(-1)[tiny.VOCABULARY["▁Yes"]].cpu())
            close(verdicts.no[index], logits.softmax(-1)[tiny.VOCABULARY["▁No"]].cpu())


@pytest.mark.parametrize("corner", [(0, 0), (1, 0), (0, 1)])
@pytest.mark.parametrize("size", [(96, 48), (48, 96)])
def test_image_tokens_map_to_their_patches(engine, stock, corner, size):
    """With the tower's attention off, a mark reaches only the tokens whose box it touches."""
    family = stock.family
    plain = Image.new("RGB", size, "grey")
    left, top = 0.3 + 0.3 * corner[0], 0.3 + 0.3 * corner[1]
    mark = torch.tensor([left, top, left + 0.1, top + 0.1])
    marked = plain.copy()
    marked.paste("red", (mark * torch.tensor(size * 2)).round().int().tolist())

    def silence(_, __, output):
        return (output[0] * 0, *output[1:]) if isinstance(output, tuple) else output * 0

    attentions = [getattr(block, "self_attn", None) or block.attn for block in family.vision_layers]
    hooks = [attention.register_forward_hook(silence) for attention in attentions]
    before, after = family.encode([family.preprocess(plain), family.preprocess(marked)])
    for hook in hooks:
        hook.remove()

    boxes = family.patches(before, size)
    if hasattr(stock.model, "qformer"):
        assert boxes is None
        return
    changed = (before.features - after.features).norm(dim=1).cpu() > 1e-3
    gap = torch.maximum(boxes[:, :2] - mark[2:], mark[:2] - boxes[:, 2:]).amax(dim=1)
    assert (gap < -0.02).any()
    assert changed[gap < -0.02].all()
    assert not changed[~(gap < 0.12)].any()  # resampling blurs the mark; a newline has NaN


@pytest.mark.parametrize("generated", [False, True])
def test_steering_reaches_every_row(engine, stock, pictures, generated):
    shift = 3 * torch.randn(32, generator=torch.Generator().manual_seed(0)).to(engine.device)
    (part,) = steer(1, shift, generated).parts

    async def steered(scene):
        await scene.lane.read(Branch(PROMPTS[1]))  # a stale prefix would hide the steering
        branch = await part.prepare(scene, Branch(PROMPTS[1]))
        await scene.lane.read(branch, [30])
        return (await scene.lane.read(branch, [30, 31])).logits

    def add(x):
        x[:, : None if generated else -2] += shift

    for image, ours in zip(pictures, engine.map(steered, pictures), strict=True):
        close(ours, stock.forward(image, PROMPTS[1], [30, 31], [(stock.blocks[1], add)])[0])
        assert (ours - stock.forward(image, PROMPTS[1], [30, 31])[0]).abs().max() > 0.02


def test_psrd_that_rejects_every_retry_gives_the_base_output(engine, pictures):
    """Each phase is scouted, projected and rolled back, and its first draft still scores best."""
    seen = {}

    async def first_is_best(scene, claim):
        return [seen.setdefault((scene.digest, claim.text), -float(len(seen)))] * len(claim.things)

    first_is_best.taps = ()
    policy = Retrying(ScoutAndProject, Psrd(max_phase_tokens=4), first_is_best, tau=1, extra_rows=5)
    retried = answers(engine, Method(policy=policy), pictures)
    assert len(seen) > 4 * len(pictures)
    assert retried == answers(engine, BASE, pictures)
    assert engine.decoder.cache.in_use == 0


def test_no_image_takes_more_tokens_than_planned(engine):
    images = [Image.new("RGB", size) for size in [(300, 300), (300, 90), (90, 300)]]
    prompts = engine.map(lambda scene: scene.prompt(Branch("describe")), images)
    assert 0 < max(len(prompt.slots) for prompt in prompts) <= engine.family.max_image_tokens


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_stays_near_float32_under_edits_and_rules(engine, pictures, dtype):
    def logits(engine):
        recipe = {"vista": {}, "devils": {}, "vcd": {"alpha": 0.2, "cutoff": 0}}
        parts = build(recipe, Kit(engine)).parts

        async def job(scene):
            branch = Branch(PROMPTS[0])
            for part in parts:
                branch = await part.prepare(scene, branch)
            return await Request(scene, branch, parts, LIMIT).logits(scene.lane, [30, 31])

        return torch.cat(engine.map(job, pictures[:2], rows=2))

    half = Engine(replace(engine.settings, dtype=dtype))
    assert half.family.dtype == getattr(torch, dtype)
    assert torch.cosine_similarity(logits(half), logits(engine), dim=0) > 0.95
