import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.metrics.properties import seeded
from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import load
from unmirage.metrics.options import Options
from unmirage.metrics.pope import build_questions
from unmirage.records import read_records
from unmirage.samples import Sample

KINDS = ["random", "popular", "adversarial"]
QUESTIONS = [
    {
        "question_id": n,
        "image": f"COCO_val2014_{n:012}.jpg",
        "text": f"Is there a {name} in the image?",
        "label": label,
    }
    for n, (name, label) in enumerate([("dog", "yes"), ("cat", "no"), ("cow", "no"), ("bus", "no")])
]


def samples_of(objects):
    return [Sample(str(n), f"/{n}.jpg", objects=tuple(names)) for n, names in enumerate(objects)]


def rows_of(*answers):
    return [{"id": n, "answer": answer} for n, answer in enumerate(answers)]


@pytest.fixture
def truth(write):
    return write("questions.json", QUESTIONS)


@seeded
@given(st.lists(st.lists(st.sampled_from("abcdefgh"), unique=True)), st.sampled_from(KINDS))
def test_built_questions_are_true_balanced_and_independent_of_order(objects, kind):
    samples = samples_of(objects)
    built = build_questions(samples, kind)
    assert built == build_questions(samples[::-1], kind)
    assert len({p.question.id for p in built}) == len(built)
    assert all((p.question.text.split()[3] in objects[int(p.image_id)]) == p.present for p in built)
    counts, seen = Counter((p.image_id, p.present) for p in built), set().union(*objects)
    for sample in samples:
        pairs = min(3, len(sample.objects), len(seen) - len(sample.objects))
        assert counts[sample.id, True] == counts[sample.id, False] == pairs


@pytest.mark.parametrize(("kind", "decoy"), [("popular", "an apple"), ("adversarial", "a knife")])
def test_the_absent_object_follows_the_kind(kind, decoy):
    samples = samples_of([["fork"], ["fork", "knife"], ["apple"], ["apple"]])
    assert build_questions(samples, kind)[1].question.text.startswith(f"Is there {decoy} in")


def test_questions_from_a_users_own_data_can_be_saved_and_scored(write, write_coco, score):
    root = write_coco("yard", {1: ["pallet"], 2: ["drum"]}, ["pallet", "drum"])
    questions = load("pope", root).questions(root)
    assert [q.id for q in questions] == ["1/pallet", "1/drum", "2/drum", "2/pallet"]
    scores = score("pope", write("a", [{"id": q.id, "answer": "Yes"} for q in questions]), root)
    assert (scores["accuracy"], scores["yes_ratio"]) == (50, 100)


def test_hedged_answers_count_as_yes_and_are_shown(write, truth, score):
    answers = write("a", rows_of("Yes.", "maybe", "", "There is no bus.")[::-1])
    scores = score("pope", answers, truth)
    assert [scores[name] for name in ("accuracy", "f1", "yes_ratio", "unparsed")] == [50, 50, 75, 2]


def test_always_no_divides_nothing_by_zero(write, truth, score):
    scores = score("pope", write("a", rows_of(*["No"] * 4)), truth)
    assert (scores["accuracy"], scores["precision"], scores["f1"]) == (75, 0, 0)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (rows_of("no", "no"), "no answer: 2, 3"),
        (rows_of(*["no"] * 5), "no ground truth for these ids: 4"),
        (rows_of(*["no"] * 4) + rows_of("no"), "duplicate ids: 0"),
        ([{"question": "Is there a dog in the image?", "answer": "no"}] * 4, 'needs "question_id"'),
        ([{"id": 0, "prompt": "Is there a kite in the image?", "text": "no"}], '"kite", but "dog"'),
        ([{"id": 0, "answer": "yes", "text": "no"}], "answer or text: choose with --answer-field"),
    ],
)
def test_answers_that_do_not_fit_are_named(write, truth, score, rows, cause):
    with pytest.raises(UnmirageError, match=cause):
        score("pope", write("a", rows), truth)


def test_a_row_may_repeat_its_question_or_label(write, truth, score):
    answers = write("a", [{**row, "answer": "yes"} for row in QUESTIONS])
    assert score("pope", answers, truth)["accuracy"] == 25
    answers = write("a", [{**row, "answer": row["label"], "output": "no"} for row in QUESTIONS])
    assert score("pope", answers, truth, "--answer-field", "output")["accuracy"] == 75


def test_missing_images_are_an_error_unless_a_part_is_wanted(write, truth, tmp_path):
    image = write("images/val2017/000000000001.JPG", "")
    with pytest.raises(UnmirageError, match=r"lacks these images: COCO_val2014_000000000000.jpg"):
        load("pope", truth).questions(tmp_path / "images")
    benchmark = load("pope", truth, Options(partial=True))
    assert [(q.id, q.path) for q in benchmark.questions(tmp_path / "images")] == [("1", str(image))]
    assert benchmark.score({"1": "No"}).questions == 1


@pytest.mark.parametrize(("kind", "f1"), list(zip(KINDS, [87.14, 86.25, 84.46], strict=True)))
def test_llavas_published_f1(data, kind, f1):
    folder = data / "oracles/pope_llava15_13b"
    benchmark = load("pope", data / f"pope/v_e3e3926/coco_pope_{kind}.json")
    said = {r.id("question_id"): r.text("text") for r in read_records(folder / "answers.jsonl")}
    rows = map(json.loads, (folder / "questions.jsonl").read_text().splitlines())
    # LLaVA renumbered the questions, and kept their order.
    answers = [said[str(row["question_id"])] for row in rows if row["category"] == kind]
    assert round(benchmark.score(dict(zip(benchmark.items, answers, strict=True))).f1, 2) == f1
