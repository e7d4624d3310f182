import pytest
from pytest import approx

from unmirage.metrics.aokvqa import parse_choice
from unmirage.metrics.benchmark import load
from unmirage.metrics.options import Options

QUESTION = {"image_id": 7, "question": "What barks?", "choices": ["cat", "dog"]}
QUESTION |= {"correct_choice_idx": 1, "direct_answers": ["dog", "dog", "seal"]}


@pytest.mark.parametrize(
    ("answer", "choice"),
    [
        *[(text, "dog") for text in ["B", " (B)", "B. dog", "The answer is B.", "dog", "Dog."]],
        *[(text, None) for text in ["A dog", "C", "", "Both"]],
    ],
)
def test_reading_a_choice(answer, choice):
    assert parse_choice(answer, ["cat", "dog"]) == choice


def test_both_tasks_from_the_official_predictions(write, score):
    rows = [
        {**QUESTION, "question_id": key, "difficult_direct_answer": key == "c"} for key in "abc"
    ]
    said = {"a": ("dog", "dog"), "b": ("cat", "Dog."), "c": ("?", "dog")}
    predictions = {k: {"multiple_choice": mc, "direct_answer": da} for k, (mc, da) in said.items()}
    files = write("predictions.json", predictions), write("val.json", rows)
    assert score("aokvqa", *files) == approx({"accuracy": 100 / 3, "unparsed": 1, "questions": 3})
    direct = {"accuracy": 100 / 3, "accuracy_normalized": 200 / 3, "questions": 2}
    assert score("aokvqa", *files, "--direct-answer") == approx(direct)


def test_the_real_questions_find_their_images(data):
    benchmark = load("aokvqa", data / "aokvqa/aokvqa_v1p0_val.json", Options(partial=True))
    questions = benchmark.questions(data / "coco/tune")
    assert questions and all("\nD. " in question.text for question in questions)
    right = {q.id: benchmark.items[q.id].truth.correct for q in questions}
    assert benchmark.score(right).accuracy == 100
