import json
import subprocess
import sys
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from tests.metrics.properties import seeded
from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import load
from unmirage.metrics.chair import compare, cut_to_length, tally, wilcoxon
from unmirage.metrics.statistics import Interval
from unmirage.metrics.vocabulary import vocabulary_for
from unmirage.workflows.score import main

VOCABULARY = vocabulary_for(None, ())
OBJECTS = ["dog", "cat", "bench", "kite"]
TRUTH = {"1": ["dog", "bench"], "2": ["cat"]}
CAPTIONS = {"1": "a dog and a dog and a cat", "2": "a cat"}

images = st.tuples(st.lists(st.sampled_from(OBJECTS)), st.frozensets(st.sampled_from(OBJECTS)))


def tally_of(cases):
    captions = {str(n): " and ".join(said) for n, (said, _) in enumerate(cases)}
    return tally(captions, {str(n): truth for n, (_, truth) in enumerate(cases)}, VOCABULARY)


def test_a_worked_example(write, score):
    scores = score("chair", write("c.json", CAPTIONS), write("t.json", TRUTH))
    assert scores == {
        **{"chair_s": 50, "chair_i": 25, "words": 5, "repetition": 20, "captions": 2},
        **{"chair_i_distinct": approx(100 / 3), "recall": approx(200 / 3), "f1": approx(200 / 3)},
        "vocabulary": VOCABULARY.name,
    }


@seeded
@given(st.lists(images, min_size=1, max_size=6))
def test_scores_follow_their_definitions(cases):
    false = [[name not in truth for name in said] for said, truth in cases]
    recalled = [name in said for said, truth in cases for name in truth]
    scores = tally_of(cases).scores()
    assert scores.chair_s == approx(100 * np.mean([any(flags) for flags in false]))
    assert scores.chair_i == approx(100 * sum(map(sum, false)) / max(sum(map(len, false)), 1))
    assert scores.recall == approx(100 * sum(recalled) / max(len(recalled), 1))
    assert tally_of(cases[::-1]).scores() == scores
    repeated = tally_of([(said + [n for n in said if n in truth], truth) for said, truth in cases])
    assert repeated.scores().chair_i_distinct == scores.chair_i_distinct


@pytest.mark.parametrize(
    "row",
    [
        {"image_id": 2, "caption": "a dog"},
        {"id": "000000000002", "response": "a dog"},
        {"question_id": 9, "image": "COCO_val2014_000000000002.jpg", "text": "a dog"},
    ],
)
def test_rows_as_other_programs_write_them(write, score, row):
    assert score("chair", write("c.jsonl", [row]), write("t.json", TRUTH))["chair_s"] == 100


@pytest.mark.parametrize(
    ("ids", "cause"), [([1, 77], "no ground truth for these images: 77"), ([1, "01"], "ids: 1")]
)
def test_unknown_and_duplicate_images_are_named(write, score, ids, cause):
    captions = write("c.jsonl", [{"image_id": key, "caption": "a dog"} for key in ids])
    with pytest.raises(UnmirageError, match=cause):
        score("chair", captions, write("t.json", TRUTH))


def test_a_maps_names_go_through_the_vocabulary(write, score):
    captions = write("c.json", {"1": "a couch and a pallet"})
    scores = score("chair", captions, write("t.json", {"1": ["Sofa", "pallet"]}))
    assert (scores["chair_s"], scores["recall"]) == (0, 100)
    assert scores["vocabulary"].endswith("by name alone: pallet")


def test_a_coco_root_adds_what_the_references_mention(write, write_coco, score):
    root = write_coco("a", {1: ["dog"]}, OBJECTS, {1: "A kitten."}, file_name="photo {}.png")
    (question,) = load("chair", root).questions(root)
    assert (question.id, question.path) == ("1", str(root / "a/photo 1.png"))
    scores = score("chair", write("c.json", {"a/photo 1.png": "cat, kite"}), root)
    assert (scores["chair_i"], scores["recall"]) == (50, 50)


def test_an_id_that_two_splits_use_needs_a_choice(write, write_coco, score):
    write_coco("a", {1: ["dog"]}, OBJECTS)
    root, captions = write_coco("b", {1: ["cat"]}, OBJECTS), write("c.json", {"1": "a cat"})
    with pytest.raises(UnmirageError, match=r"ids: 1. Choose one with --split"):
        score("chair", captions, root)
    assert score("chair", captions, root, "--split", "b")["chair_s"] == 0


def test_statistics_agree_with_scipys():
    rng = np.random.default_rng(0)
    before = rng.random(200) < 0.5
    after = before & (rng.random(200) < 0.7)
    base, method = (tally_of([(["dog"] * int(n), set()) for n in lies]) for lies in (before, after))
    difference = 100.0 * after - 100.0 * before
    expected = stats.bootstrap([difference], np.mean, method="percentile", random_state=rng)
    interval = compare(method, base)["chair_s"]
    assert astuple(interval) == approx(tuple(expected.confidence_interval), abs=0.51)
    assert wilcoxon(method, base)["chair_s"] == approx(stats.wilcoxon(difference).pvalue)


def test_a_method_does_not_differ_from_itself():
    base = tally_of([(["dog"], {"cat"}), ([], {"cat"})])
    assert set(compare(base, base).values()) == {Interval(0, 0)}
    assert set(wilcoxon(base, base).values()) == {1}
    with pytest.raises(UnmirageError, match=r"paired comparison.*: 1"):
        compare(tally_of([([], set())]), base)


@seeded
@given(st.text("ab \n"), st.text("ab \n"))
def test_the_control_is_a_prefix_of_the_same_length(base, method):
    cut = cut_to_length({"1": base}, {"1": method})["1"]
    assert base.startswith(cut)
    assert cut.split() == base.split()[: len(method.split())]


def test_stopping_early_is_matched_by_the_control(write, capsys):
    short, base = write("m.json", {"1": "a dog", "2": "a cat"}), write("b.json", CAPTIONS)
    main(["chair", str(short), "--base", str(base), "--truth", str(write("t.json", TRUTH))])
    table = " ".join(capsys.readouterr().out.split())
    assert "base chair_s 50.00" in table and "base_cut_to_length chair_s 0.00" in table
    assert "difference chair_s -100.00 to +0.00" in table


def test_scoring_imports_nothing_heavy(write):
    argv = ["chair", str(write("c.json", CAPTIONS)), "--truth", str(write("t.json", TRUTH))]
    program = f"""
import sys
from unmirage.workflows.score import main
main({argv})
assert not sys.modules.keys() & {{"ray", "torch", "spacy", "nltk", "scipy", "openai"}}
"""
    assert b"chair_s" in subprocess.check_output([sys.executable, "-c", program])


def test_the_scores_and_mentions_of_the_published_scorer(data, score):
    folder, table = data / "oracles/chair", data / "coco/synonyms.txt"
    files = folder / "captions_500.jsonl", folder / "truth_500.json"
    scores = score("chair", *files, "--vocabulary", table)
    published = approx([25.0, 6.71, 68.37], abs=0.1)
    assert [scores["chair_s"], scores["chair_i"], scores["recall"]] == published
    vocabulary = vocabulary_for(None, (), table)
    same = [
        [m.category for m in vocabulary.mentions(row["caption"])] == row["mscoco_generated_words"]
        for row in json.loads((folder / "scored_500.json").read_text())["sentences"]
    ]
    assert np.mean(same) >= 0.98


@pytest.mark.parametrize(("name", "chair_s"), [("greedy", 45.0), ("beam5", 48.8), ("ours", 44.6)])
def test_operas_published_scores(data, score, name, chair_s):
    files = data / f"oracles/opera/llava-1.5/{name}.jsonl", data / "oracles/opera/truth.json"
    scores = score("chair", *files, "--vocabulary", data / "coco/synonyms.txt")
    assert scores["chair_s"] == approx(chair_s, abs=0.4)
