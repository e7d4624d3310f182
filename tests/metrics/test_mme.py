import pytest

from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import load

LINES = [
    f"{image}\tIs the {thing}? Please answer yes or no.\t{label}"
    for image, thing, label in [
        ("1.jpg", "cup red", "Yes"),
        ("1.jpg", "cup blue", "No"),
        ("2.jpg", "hat green", "Yes"),
        ("2.jpg", "hat pink", "No"),
    ]
]
ANSWERS = ["Yes", "no.", "Yes, it is", "I think not"]
SCORES = {"perception": 125, "cognition": 0, "subtasks": {"color": 125}}
SCORES |= {"yes_ratio": 50, "unparsed": 1, "questions": 4}


@pytest.fixture
def truth(write):
    return write("truth/color.txt", "\r\n".join(LINES)).parent


def test_own_answers(write, truth, score, tmp_path):
    for image in ["color/images/1.jpg", "color/images/2.png", "count/1.jpg"]:
        write(f"mme/{image}", "")
    questions = load("mme", truth).questions(tmp_path / "mme")
    assert questions[0].path == str(tmp_path / "mme/color/images/1.jpg")
    rows = [{"id": q.id, "answer": text} for q, text in zip(questions, ANSWERS, strict=True)]
    assert score("mme", write("a", rows), truth) == SCORES
    with pytest.raises(UnmirageError, match="together, so it needs: color/2/1"):
        score("mme", write("a", rows[:3]), truth, "--partial")


def test_the_official_tools_tables_in_any_order(write, truth, score):
    lines = [f"{line}\t{answer}" for line, answer in zip(LINES, ANSWERS, strict=True)]
    assert score("mme", write("a/color.txt", "\n".join(lines[::-1])).parent, truth) == SCORES


def test_llavas_published_score(data, score):
    answers = data / "oracles/mme_llava15_13b/answers.jsonl"
    assert round(score("mme", answers, data / "mme/ground_truth")["perception"], 1) == 1531.3
