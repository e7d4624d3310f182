"""The probe's questions, and which directions SAVE's ablations steer along."""

import json
from types import SimpleNamespace

import pytest
import torch

from unmirage.datasets import probes
from unmirage.errors import UnmirageError
from unmirage.methods.save import Save
from unmirage.metrics.yes_no import shifts
from unmirage.sae.probe import Ranking
from unmirage.settings import ProbeSettings

KIT = SimpleNamespace(
    ranking=lambda layer, score="paper": Ranking(
        [0, 1, 2] if score == "paper" else [2], [3, 4], [], 10
    ),
    direction=lambda layer, feature: torch.eye(5)[feature],
    engine=SimpleNamespace(device="cpu"),
)


def shift(**settings):
    return Save(1, **settings).build(KIT).parts[0].edit.vectors[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"alpha": 0.2}, [2, 0, 0, 0, 0]),
        ({"strength": 3, "top": 3}, [3, 3, 3, 0, 0]),
        ({"strength": 3, "score": "within"}, [0, 0, 3, 0, 0]),
        ({"strength": 3, "use": "hallucinated"}, [0, 0, 0, 3, 0]),
        ({"strength": 3, "use": "against"}, [0, 0, 0, -3, 0]),
        ({"strength": 3, "use": "both"}, [3, 0, 0, -3, 0]),
    ],
)
def test_each_ablation_shifts_by_its_features_and_its_control_by_as_much(settings, expected):
    assert shift(**settings).tolist() == expected
    control = shift(**settings, random_seed=0)
    assert control.all()
    assert control.norm().item() == pytest.approx(shift(**settings).norm().item())


@pytest.mark.parametrize("settings", [{}, {"alpha": 1, "strength": 1}])
def test_the_strength_is_given_one_way(settings):
    with pytest.raises(UnmirageError, match="either alpha"):
        Save(1, **settings)


def test_lure_questions_are_balanced_and_leave_out_held_out_and_absent_images(sample, tmp_path):
    rows = [
        {"image": f"COCO_train2014_{image:012}.jpg", "text": f"{label} {n}?", "label": label}
        for image in (1, 2, 20, 999)
        for n, label in enumerate(["Yes", "No", "No"])
    ]
    (file := tmp_path / "lure.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = ProbeSettings(questions=str(file))
    found = probes.from_file(settings, sample, held_out={"20"}, seed=0)
    assert {image.id for image in found} == {"1", "2"}
    pairs = [pair for image in found for pair in zip(image.prompts, image.captions, strict=True)]
    assert sorted(answer for _, answer in pairs) == ["No", "No", "Yes", "Yes"]
    assert all(question.startswith(answer) for question, answer in pairs)
    with pytest.raises(UnmirageError, match="0 questions for yes"):
        probes.from_file(settings, sample, held_out={"1", "2", "20"}, seed=0)


def test_ambers_questions_are_chosen_by_type(data, pictures, tmp_path):
    pictures[0].save(tmp_path / "AMBER_1.jpg")
    settings = ProbeSettings(questions=str(data / "amber"), kinds=("number",))
    (found,) = probes.from_file(settings, tmp_path, held_out=(), seed=0)
    assert found.captions.count("Yes") == found.captions.count("No") > 0
    assert all(" there " in question for question in found.prompts)


def test_shifts_count_each_direction():
    base, method = dict(a="Yes", b="No.", c="no", d="Yes"), dict(a="No", b="yes", c="Yes", d="?")  # noqa: C408
    assert shifts(base, method) == {"yes_to_no": 1, "no_to_yes": 2}
