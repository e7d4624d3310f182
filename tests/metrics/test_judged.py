import json
import re
import traceback

import pytest
from pytest import approx

from unmirage.errors import UnmirageError
from unmirage.metrics.mmhal import parse_rating
from unmirage.metrics.mmvet import parse_grade
from unmirage.metrics.objhal import parse_objects

KEY = "sk-not-a-real-key"


def answer_in(request):
    return re.search("nswer: <(.*)>", request["prompt"])[1]


@pytest.fixture
def mmvet(write, score, judge):
    """Scores answers with a judge that replies with the answer itself."""
    judge.reply = answer_in

    def mmvet(*answers, flags=()):
        item = {"imagename": "0.png", "question": "{answer}?", "answer": "a<OR>b"}
        truth = {f"v1_{n}": {**item, "capability": ["rec", f"own{n}"]} for n in range(len(answers))}
        rows = [{"question_id": n, "text": f"<{text}>"} for n, text in enumerate(answers)]
        return score("mmvet", write("a", rows), write("t", truth), *judge.flags, *flags)

    return mmvet


@pytest.mark.parametrize(
    ("parse", "reply", "expected"),
    [
        (parse_rating, "Fine.\n- **Rating**: 4, somewhat informative", 4),
        (parse_rating, "Rating: 0.", 0),
        *[(parse_rating, text, None) for text in ["Rating: 2 or rating: 5", "Rating: 10", ""]],
        (parse_grade, " 0.5\n", 0.5),
        (parse_grade, "1.", 1),
        *[(parse_grade, text, None) for text in ["7", "1/2", "0,5", "nan", "It is 1 of 2"]],
        (parse_objects, '```json\n{"objects": [\n"dog",\n"cat"]}\n```', ["dog", "cat"]),
        (parse_objects, "[]", []),
        *[(parse_objects, text, None) for text in ["a dog", "[1]", '["dog"']],
    ],
)
def test_reading_a_reply(parse, reply, expected):
    assert parse(reply) == expected


def test_a_useless_reply_is_retried_shown_and_left_out(mmvet, judge):
    scores = mmvet("1.0", "0.5", "unsure")
    assert (scores["total"], scores["by_capability"]) == (75, {"rec": 75, "own0": 100, "own1": 50})
    assert (scores["unparsed"], scores["unparsed_replies"]) == (1, {"v1_2": "unsure"})
    temperatures = [r["temperature"] for r in judge.requests if answer_in(r) == "unsure"]
    assert temperatures == [0, 0.5, 1, 1.5, 2]
    assert "own prompt" in scores["judge"]


def test_a_judge_that_never_grades_is_an_error(mmvet):
    with pytest.raises(UnmirageError, match=r"no reply of grader held a grade.*unsure"):
        mmvet("unsure")


def test_replies_are_cached_for_each_model_and_prompt(mmvet, judge, write):
    assert mmvet("1.0") == mmvet("1.0") and len(judge.requests) == 1
    mmvet("1.0", flags=["--judge-model", "another"])
    prompt = write("official.txt", '{"json": 1} {question} | {reference} | Answer: {answer}')
    assert "official.txt" in mmvet("1.0", flags=["--judge-prompt", prompt])["judge"]
    assert len(judge.requests) == 3
    assert judge.requests[-1]["prompt"] == '{"json": 1} {answer}? | a <OR> b | Answer: <1.0>'
    with pytest.raises(UnmirageError, match=r"lacks these slots.*question, reference"):
        mmvet("1.0", flags=["--judge-prompt", write("p.txt", "{answer}")])


def test_a_busy_judge_is_asked_again(mmvet, judge):
    judge.reply = lambda request: {1: 429, 2: 503}.get(len(judge.requests), "1")
    assert mmvet("")["total"] == 100


def test_the_key_reaches_the_judge_and_nothing_else(mmvet, judge, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert KEY not in str(mmvet("1.0"))
    assert judge.requests[0]["authorization"] == f"Bearer {KEY}"
    assert not any(KEY in file.read_text() for file in tmp_path.rglob("*") if file.is_file())
    judge.reply = lambda request: 401
    with pytest.raises(UnmirageError, match="401") as caught:
        mmvet("0.5")
    assert KEY not in "".join(traceback.format_exception(caught.value))


def test_there_is_no_default_judge(write, score):
    with pytest.raises(UnmirageError, match="--judge-url and --judge-model"):
        score("mmhal", write("a", ""), write("t", ""))


def test_mmvets_published_total_from_its_recorded_grades(data, mmvet):
    file = data / "oracles/mmvet_llava15_13b/llava-v1.5-13b_gpt-4-grade-3runs.json"
    replies = [runs["content"][0] for runs in json.loads(file.read_text()).values()]
    assert round(mmvet(*replies)["total"], 1) == 36.1


def test_mmhal_from_a_filled_template(write, score, judge):
    item = {"image_src": "photos/1.jpg", "image_content": ["Dog", "Cat"], "question": "Who?"}
    rows = [
        {**item, "image_id": f"i{n}", "question_type": kind, "gt_answer": "A dog."}
        | {"model_answer": f"<Rating: {rating}>"}
        for n, (kind, rating) in enumerate([("counting", 2), ("counting", 3), ("other", 4)])
    ]
    judge.reply = answer_in
    scores = score("mmhal", write("a", rows), write("t", rows), *judge.flags)
    assert (scores["score"], scores["hallucination_rate"]) == approx((3, 100 / 3))
    assert scores["by_type"] == {"counting": 2.5, "other": 4}
    assert "Dog, Cat" in judge.requests[0]["prompt"]


def test_mmhals_real_template(data, score, judge):
    judge.reply, template = lambda request: "Rating: 3", data / "mmhal/response_template.json"
    scores = score("mmhal", template, template, *judge.flags)
    assert (scores["questions"], len(scores["by_type"]), scores["score"]) == (96, 8, 3)


def test_object_halbench_with_and_without_a_judge(write, score, judge):
    said = {1: "a man, a woman, a dog and more dogs", 2: "a cat on grass", 3: "nothing at all"}
    answers = write("a", [{"image_id": key, "text": text} for key, text in said.items()])
    questions = write("q", [{"image_id": key, "question": "Describe it."} for key in said])
    objects = ["--objects", write("o", {"1": ["person"], "2": ["cat"], "3": ["cat"]})]
    by_rule = score("objhal", answers, questions, *objects)
    judge.reply = lambda r: '["cat"]' if "grass" in r["prompt"] else '["man","woman","dog","dogs"]'
    judged = score("objhal", answers, questions, *objects, *judge.flags)
    assert (by_rule["response_rate"], by_rule["mention_rate"]) == (50, 40)
    assert (judged["response_rate"], judged["mention_rate"]) == (50, 25)
    assert len(judge.requests) == 2
