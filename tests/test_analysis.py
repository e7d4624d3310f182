"""The analyses' counts, and their measurements against the stock model."""

import pytest
import torch
from scipy.stats import mannwhitneyu

from tests.engine.stock import Stock
from unmirage.analysis.dynamics import Truth, dynamics, label_quality, scored
from unmirage.analysis.steering import attention_to_image, caption_loss, lens
from unmirage.engine.scene import Branch
from unmirage.metrics.statistics import auroc, overlap
from unmirage.metrics.vocabulary import vocabulary_for

TRUTH = Truth({"1": frozenset({"dog"}), "2": frozenset({"cat"})}, vocabulary_for(None, []))


def test_auroc_counts_ties_as_half_and_overlap_is_the_shared_area():
    scores, true = [1, 2, 2, 3, 0, 2, 5], [False, True, False, True, False, True, False]
    assert auroc(scores, true) == pytest.approx(
        mannwhitneyu([2, 3, 2], [1, 2, 0, 5]).statistic / 12
    )
    assert auroc([1, 2], [True, True]) is None
    assert overlap([0, 1, 1, 2], [True, True, False, False]) == 0.5


def test_rates_by_phase_and_position():
    captions = {
        "1": "A dog sits here. Cats sleep on the mat.",
        "2": "A cat sits here. The sky is blue.",
    }
    found = dynamics(captions, TRUTH)
    assert (found["by_phase"], found["accumulation"]) == ([0, 50], 50)
    assert found["by_position"][:2] == [100, 0]


def test_only_what_has_a_label_is_scored():
    audit = [
        {
            "id": "1",
            "text": "a dog, a cat and a lake",
            "things": ["dog", "cat", "lake"],
            "r": [3, 2, 1],
        }
    ]
    assert scored(audit, "r", "things", TRUTH) == ([3, 2], [True, False])
    assert scored(audit, "r", "phases", TRUTH) == ([1], [False])
    label = {"id": "1", "sigma": 0.3, "induced": False, "p_yes": 0.8, "p_no": 0.2}
    quality = label_quality(
        [label | {"text": text} for text in ("a dog", "a cat", "a lake")], TRUTH
    )
    assert quality["noised, natural"] == {"phases": 2, "false": 50, "accuracy": 50, "auroc": 0.5}


def test_loss_lens_and_attention_equal_the_stock_models(engine, pictures):
    stock, branch = Stock(engine), Branch("describe")
    tokens = engine.family.answer_tokens("A cat sits")

    async def job(scene):
        measures = (
            caption_loss(scene, branch, tokens),
            lens(scene, branch, tokens),
            attention_to_image(scene, branch),
        )
        return [await measure for measure in measures]

    ((loss, by_layer, attention),) = engine.map(job, pictures[:1])
    likely = [
        stock.forward(pictures[0], "describe", tokens[:n])[0].softmax(-1)[tokens[n]] for n in (1, 2)
    ]
    assert loss == pytest.approx(-torch.stack(likely).log().mean().item(), rel=1e-3)
    assert by_layer[-1] == pytest.approx(likely[1].item(), rel=1e-2)
    stock.model.set_attn_implementation("eager")
    inputs = stock.inputs(pictures[0], "describe")
    on_image = inputs["input_ids"][0] == engine.family.image_token_id
    weights = stock.model(**inputs, output_attentions=True).attentions
    assert attention == pytest.approx(
        [w[0, :, -1, on_image].sum(-1).mean().item() for w in weights], abs=1e-4
    )
