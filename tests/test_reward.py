import math
from functools import partial
from itertools import combinations, product
from statistics import fmean

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from tests.engine.stock import Stock
from tests.test_psrd import scoring
from unmirage.engine.method import BASE
from unmirage.errors import UnmirageError
from unmirage.language import things
from unmirage.questions import ask
from unmirage.reward.calibrate import threshold
from unmirage.reward.claims import Claim, read_claims
from unmirage.reward.clip import Backbone, ClipReward, require_backbone
from unmirage.reward.elicit import JUDGE_PROMPT, elicit, judge_phases, label_things
from unmirage.reward.head import Head, HeadLearner
from unmirage.reward.judge import Cascade, Judge
from unmirage.reward.train import RewardLearner, psrd_losses
from unmirage.sae.model import Sae, sae_file
from unmirage.settings import ElicitSettings, HeadSettings, RewardSettings
from unmirage.storage import Place
from unmirage.training import fit

CPU = torch.device("cpu")


def test_the_three_losses_equal_their_formulas():
    torch.manual_seed(0)
    cosines, texts, yes = torch.rand(14), normalize(torch.randn(14, 5)), torch.rand(14)
    no, owners = 0.9 * (1 - yes), torch.arange(14) // 5
    true = [i for i in range(14) if yes[i] > no[i]]
    false = sorted(set(range(14)) - set(true))
    triplets = [
        (yes[a] * no[b], cosines[a] - cosines[b])
        for a, b in product(true, false)
        if owners[a] == owners[b]
    ]
    pairs = [(a, b) for a, b in combinations(false, 2) if owners[a] == owners[b]]

    losses = psrd_losses(cosines, texts, owners, yes, no, margin=0.3, scale=4)
    assert [losses.alignment, losses.margin, losses.consistency] == pytest.approx(
        [
            fmean(weight * math.log(1 + math.exp(-4 * gap)) for weight, gap in triplets),
            fmean(weight * max(0, 0.3 - gap) for weight, gap in triplets),
            fmean(no[a] * no[b] * (1 - texts[a] @ texts[b]) for a, b in pairs),
        ],
        rel=1e-5,
    )


def test_training_finds_what_plain_cosines_miss(tmp_path):
    """A grounded text is its image with the coordinates rotated, so untuned cosines are noise."""
    torch.manual_seed(0)
    images, grounded = normalize(torch.randn(300, 16)), torch.arange(1200) % 2 == 0
    texts = torch.randn(1200, 16) / 8 + grounded[:, None] * images.roll(1, 1).repeat_interleave(
        4, 0
    )
    (shard := Place.at(tmp_path / "shard")).write_tensors(
        {
            "images": images,
            "counts": torch.full((300,), 4),
            "texts": normalize(texts),
            "p_yes": grounded * 0.9,
            "p_no": ~grounded * 0.9,
            "natural": torch.ones(1200, dtype=torch.bool),
        }
    )
    learner = RewardLearner([shard], RewardSettings(learning_rate=0.03), 0, CPU)
    fit(learner, Place.at(tmp_path / "checkpoint"))
    measured = learner.finish(Place.at(tmp_path))
    assert measured["untuned_auroc"] < 0.65
    assert measured["auroc"] > 0.9
    assert set(learner.held_out.tolist()).isdisjoint(torch.cat(list(learner.batches(0))).tolist())


def test_the_reward_is_100_cosines_of_open_clips_own_padded_pass(engine, pictures, tiny_clip):
    backbone = Backbone(tiny_clip, CPU)
    reward = ClipReward(backbone, {"image": torch.zeros(16, 16), "text": torch.zeros(16, 16)})
    phases = ["a very long phase about a dog " * 20, "a cat", "two birds in a tree"]
    jobs = [
        (image, partial(reward, claim=Claim(p, things("a cat"), 0, None)))
        for image, p in zip(pictures, phases, strict=False)
    ]
    pixels = torch.stack([backbone.transform(image) for image in pictures[:3]])
    images, texts, _ = backbone.model(pixels, backbone.tokenizer(phases))
    ours = torch.tensor([score for _, (score,) in sorted(engine.stream(jobs))])
    assert_close(ours, 100 * (images * texts).sum(1), atol=1e-3, rtol=0)
    assert_close(backbone.texts(phases[1:]), texts[1:])


@pytest.mark.parametrize("name", ["ViT-B-32", "ViT-B-32/nobody", "local-dir:nowhere"])
def test_a_backbone_without_weights_is_refused(name):
    with pytest.raises(UnmirageError, match="was not found"):
        require_backbone(name)


def test_phases_come_from_all_four_settings_and_are_judged_on_the_clean_image(engine, pictures):
    settings = ElicitSettings(every_setting=True, max_new_tokens=30)
    found = engine.map(partial(elicit, settings=settings), pictures)
    everything = [phase for phases in found for phase in phases]
    assert len({(phase.sigma > 0, phase.induced) for phase in everything}) == 4
    assert all(phase.sigma == 0 or 0.2 <= phase.sigma <= 0.6 for phase in everything)

    questions = [JUDGE_PROMPT.format(phase.text) for phase in found[0]]
    (verdicts,) = engine.map(partial(ask, questions=questions), pictures[:1])
    assert [phase.p_yes for phase in found[0]] == pytest.approx(verdicts.yes.tolist(), abs=1e-4)


def test_a_phase_judged_by_its_things_is_as_good_as_the_worst(engine, pictures):
    async def job(scene):
        asked = await ask(
            scene, [f"Is there a {n} in the image? Answer yes or no." for n in ("cat", "dog")]
        )
        ((p_yes, _),) = await judge_phases(scene, ["a cat near a red dog"], "things")
        assert p_yes == pytest.approx(asked.yes.min().item(), abs=1e-5)

    engine.map(job, pictures)


def test_a_claim_holds_the_residuals_at_its_nouns_whether_read_or_written(engine, pictures):
    tokens = engine.family.answer_tokens("A cat sits on a red bench. There is a dog.")
    first, second = engine.map(partial(read_claims, tokens=tokens, taps=(1, 2)), pictures[:1])[0]
    assert [thing.name for thing in first.things + second.things] == ["cat", "bench", "dog"]
    outputs = Stock(engine).forward(pictures[0], engine.settings.prompt, tokens)[1]
    expected = torch.stack(outputs[1:3], dim=1)[-len(tokens) :][[1, 6, 11]]
    assert_close(torch.cat([first.states, second.states]), expected, atol=2e-3, rtol=1e-3)

    async def both(scene):
        written = await label_things(scene, (1, 2))
        read = await read_claims(scene, (await BASE.answer(scene)).tokens, (1, 2))
        assert_close(
            written["residuals"],
            torch.cat([c.states for c in read if c.things]),
            atol=2e-3,
            rtol=1e-3,
        )

    engine.map(both, pictures[:2])


@pytest.mark.parametrize("latents", [False, True])
def test_the_head_learns_the_judge_and_names_the_latent_behind_a_doubt(tmp_path, latents):
    torch.manual_seed(0)
    states, folder = 50 + 9 * torch.randn(2000, 2, 8), Place.at(tmp_path)
    labels = {"residuals": states, "odds": 50 - states[:, 1, 3], "counts": torch.full((200,), 10)}
    (folder / "shard").write_tensors(labels)
    for layer in 4, 6:
        Sae.holding(0, W_enc=torch.eye(8), W_dec=torch.eye(8)).save(sae_file(folder, layer))
    settings = HeadSettings(learning_rate=0.1)
    learner = HeadLearner([folder / "shard"], (4, 6), folder if latents else None, settings, 0, CPU)
    fit(learner, folder / "checkpoint")
    assert learner.finish(folder / "head")["auroc"] > 0.99
    head = Head.load(folder / "head")
    assert_close(head(states), learner.head(states).detach())
    assert len(head.saes) == 2 * latents
    assert head.reasons(states[states[:, 1, 3].argmax()], 1) == ["6.3"]


def test_tau_rejects_only_where_most_claims_are_false():
    grounded = torch.tensor([0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 1]).bool()
    assert threshold(torch.arange(11.0), grounded) == 6


def test_the_cascade_asks_only_about_unclear_things_and_keeps_the_captions_row(engine, pictures):
    quick = scoring(lambda _, thing: {"cat": -5, "dog": 0.5, "cup": 5}[thing.name])
    claim = Claim("", things("a cat, a dog and a cup"), 0, None)

    async def job(scene):
        await BASE.answer(scene)
        held = scene.lane._rows[0].ids.copy()
        scores = await Cascade(quick, Judge(), -1, 1)(scene, claim)
        assert scene.lane._rows[0].ids == held
        odds = (await ask(scene, ["Is there a dog in the image? Answer yes or no."])).odds.item()
        assert scores == pytest.approx([-5, (0.5 + odds) / 2, 5], abs=1e-3)

    engine.map(job, pictures[:2])
