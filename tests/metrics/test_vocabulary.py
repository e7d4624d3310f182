import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.metrics.properties import seeded
from unmirage.coco import Coco
from unmirage.errors import UnmirageError
from unmirage.metrics.vocabulary import vocabulary_for

BUILT_IN = vocabulary_for(None, ())


def found(vocabulary, text):
    return [mention.category for mention in vocabulary.mentions(text)]


@pytest.mark.parametrize(
    ("text", "everyday", "published"),
    [
        ("She is seated.", [], ["chair"]),
        ("There is ample seating.", [], []),
        ("Two men are skiing.", ["person"], ["skis"]),
        ("She is learning to ski.", [], ["skis"]),
        ("An orange cat by an orange.", ["cat", "orange"], ["orange", "cat", "orange"]),
        ("An orange and white bus stop.", [], ["orange", "bus"]),
        ("A remote beach with no people.", [], ["remote", "person"]),
        ("A black remote next to sink.", ["remote", "sink"], ["remote", "sink"]),
        ("Vases, a cheesecake and a hair dryer.", ["vase", "cake", "hair drier"], []),
        ("A seat near the toilet seat.", ["toilet"], ["toilet"]),
        ("Baby elephants on train tracks.", ["elephant"], ["elephant"]),
        ("The Teddy Bear's hot dogs.", ["teddy bear", "hot dog"], ["teddy bear", "hot dog"]),
        ("Knives and mice.", ["knife", "mouse"], ["knife", "mouse"]),
        ("Dog-friendly until five o'clock.", [], []),
    ],
)
class TestReading:
    def test_built_in(self, text, everyday, published):
        assert found(BUILT_IN, text) == everyday

    def test_published(self, data, text, everyday, published):
        assert found(vocabulary_for(data / "coco", ()), text) == published


def test_the_built_in_vocabulary_has_exactly_cocos_categories(data):
    assert BUILT_IN.categories == set(Coco(data / "coco", "tune").categories)


def test_the_published_table_is_known_by_its_entries(data, write):
    table = (data / "coco/synonyms.txt").read_text()
    resaved = vocabulary_for(None, (), write("a.txt", "\ufeff" + table.replace("\n", "\r\n\r\n")))
    edited = vocabulary_for(None, (), write("b.txt", table.replace("stool", "stool, throne")))
    assert (resaved.name, found(resaved, "seated")) == ("published CHAIR", ["chair"])
    assert edited.name.startswith("b.txt") and found(edited, "seated on a throne") == ["chair"]


@seeded
@given(st.lists(st.sampled_from(["hot", "dog", "İ", "Cats", "no", ",", "-", "'s", "\n", "bus"])))
def test_offsets_point_at_the_mentions(words):
    text, end = " ".join(words), 0
    for mention in BUILT_IN.mentions(text):
        assert mention.start >= end
        assert BUILT_IN.category_of(text[mention.start : (end := mention.end)]) == mention.category


def test_own_categories_are_matched_and_unlabelled_ones_are_not():
    vocabulary = vocabulary_for(None, ["Fork_Lift", "Dog", "shelf"])
    text = "A man, a puppy, a hot dog, two fork-lifts and shelves."
    assert found(pickle.loads(pickle.dumps(vocabulary)), text) == ["Dog", "Fork_Lift", "shelf"]
    assert "1 of its 80 categories, and by name alone: Fork_Lift, shelf" in vocabulary.name


def test_accents_match_however_they_are_stored():
    assert found(vocabulary_for(None, ["crêpe"]), "Cre\u0302pes and a crêpe") == ["crêpe"] * 2


def test_a_given_table_beats_the_roots(write, tmp_path):
    write("synonyms.txt", "pallet, skid\n")
    file = write("mine.txt", "pallet,crate\n-, crate opener\n")
    assert found(vocabulary_for(tmp_path, ["pallet"]), "skids, crate") == ["pallet"]
    text = "skid, crates, crate, crate opener"
    assert found(vocabulary_for(tmp_path, ["pallet"], file), text) == ["pallet", "pallet"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("cup, glass\nwindow, glass\n", 'line 2: "glass" is already listed under "cup"'),
        ("cup; glass\n", "line 1: put commas"),
        ("cup\tglass\n", "line 1: put commas"),
        ("\n", "lists no categories"),
    ],
)
def test_a_bad_table_names_the_cause(write, table, cause):
    with pytest.raises(UnmirageError, match=cause):
        vocabulary_for(None, (), write("table.txt", table))
