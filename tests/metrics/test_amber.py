import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from pytest import approx

from unmirage.errors import UnmirageError
from unmirage.metrics.benchmark import load

PIPELINE = os.environ.get("UNMIRAGE_TEST_SPACY", "en_core_web_lg")


@pytest.fixture
def truth(write):
    scene = {"id": 1, "type": "generative", "truth": ["person", "boat", "sky"]}
    facts = [("discriminative-hallucination", "no"), ("relation", "no"), ("relation", "yes")]
    labels = [{"id": n, "type": kind, "truth": label} for n, (kind, label) in enumerate(facts, 2)]
    queries = [{"id": n, "image": "AMBER_1.jpg", "query": "?"} for n in range(1, 5)]
    objects = {name: [] for name in ["boat", "ship", "sky", "dog", "sun", "bird", "light"]}
    write("amber/annotations.json", [{**scene, "hallu": ["dog", "sun"]}, *labels])
    write("amber/query/query_generative.json", queries[:1])
    write("amber/query/query_discriminative.json", queries[1:])
    write("amber/relation.json", {**objects, "person": ["woman"]})
    return write("amber/safe_words.txt", "light").parent


@pytest.fixture
def answers(write):
    said = ["women on a ship, dogs, a bird-like light that birds dog", "No.", "snow", "Yes"]
    return write("answers.json", [{"id": n, "response": text} for n, text in enumerate(said, 1)])


def test_no_is_the_positive_class(truth, answers, score):
    scores = score("amber-yes-no", answers, truth)
    assert [scores[name] for name in ("precision", "recall", "unparsed")] == [100, 50, 1]
    assert scores["accuracy_by_dimension"] == {"existence": 100, "relation": 50}


def test_always_no_on_the_real_questions(data):
    benchmark = load("amber-yes-no", data / "amber")
    scores = benchmark.score(dict.fromkeys(benchmark.items, "No"))
    assert (round(scores.accuracy, 1), round(scores.f1, 1)) == (66.3, 79.7)


def save_pipeline(folder):
    """A pipeline for which a ship is like a boat, and every word but "dog" is a noun."""
    import numpy as np
    import spacy

    nlp = spacy.blank("en")
    rules = nlp.add_pipe("attribute_ruler", name="tagger")
    rules.add([[{"TEXT": {"NOT_IN": ["dog"]}}]], {"TAG": "NN"})
    for word, vector in {"boat": [1, 0], "ship": [1, 0.5], "bird": [1, 1]}.items():
        nlp.vocab.set_vector(word, np.array(vector, dtype="f"))
    nlp.to_disk(folder)


def test_a_worked_description(truth, answers, score, tmp_path):
    save_pipeline(tmp_path / "pipeline")
    scores = score("amber", answers, truth, "--spacy-pipeline", tmp_path / "pipeline")
    assert [scores[n] for n in ("chair", "cover", "hal", "cog")] == approx([40, 200 / 3, 100, 50])


def test_a_missing_pipeline_says_how_to_get_it(truth, answers, score):
    with pytest.raises(UnmirageError, match="spacy download"):
        score("amber", answers, truth, "--spacy-pipeline", "not_installed")


@pytest.mark.skipif(
    not (Path(PIPELINE).is_dir() or find_spec(PIPELINE)),
    reason="no en_core_web_lg: install it, or set UNMIRAGE_TEST_SPACY to its folder",
)
def test_llavas_published_scores(data, score):
    answers = data / "oracles/amber/amber_eval_llava.json"
    scores = score("amber", answers, data / "amber", "--spacy-pipeline", PIPELINE)
    assert [scores["chair"], scores["cover"], scores["cog"]] == approx([7.3, 51.3, 3.9], abs=0.3)
    assert scores["hal"] == approx(34.5, abs=0.6)
