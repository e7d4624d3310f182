import math
from functools import partial
from itertools import combinations, product
from statistics import fmean

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from unmirage.errors import UnmirageError
from unmirage.questions import ask
from unmirage.reward.clip import Backbone, ClipReward, require_backbone
from unmirage.reward.elicit import JUDGE_PROMPT, elicit
from unmirage.reward.train import RewardLearner, psrd_losses
from unmirage.settings import ElicitSettings, RewardSettings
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

    losses = psrd_losses(cosines, texts, owners, yes, no, margin=0.3)
    assert [losses.alignment, losses.margin, losses.consistency] == pytest.approx(
        [
            fmean(weight * math.log(1 + math.exp(-gap)) for weight, gap in triplets),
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
    jobs = [(image, partial(reward, phase=p)) for image, p in zip(pictures, phases, strict=False)]
    pixels = torch.stack([backbone.transform(image) for image in pictures[:3]])
    images, texts, _ = backbone.model(pixels, backbone.tokenizer(phases))
    ours = torch.tensor([score for _, score in sorted(engine.stream(jobs))])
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
