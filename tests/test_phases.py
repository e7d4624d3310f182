import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unmirage.errors import UnmirageError
from unmirage.language import things
from unmirage.reward.phases import is_broken, split_phases, without_doubts


@pytest.mark.parametrize(
    "marked",
    [
        "A dog sits on a bench.| A cat watches it,| while a bird flies by.",
        "A man holds a cup| and a woman reads a book.",
        "The sign is 3.5 metres wide.| It hangs on a wall.",
        "There is a tall, red tower.| Birds circle it.",
        "A black and white cat sleeps.",
        "The can holds 12 fl. oz. of soda.| Mr. Smith drinks it.",
        "In the background, there is a bus.",
        "It is sunny. A girl plays.",
        'The poster says "Stop."| A car waits.',
        "The tools are:|\n\n1. **Lamp**:| a brass lamp|\n2. A desk|\n- a chair\n",
    ],
)
def test_phases_end_where_marked(marked):
    assert split_phases(marked.replace("|", "")) == marked.split("|")


PIECES = st.sampled_from([*' \n.,:!*"é3', " dog", " and", " red", " The", "Mr."])


@settings(derandomize=True, deadline=None)
@given(st.lists(PIECES, max_size=30).map("".join))
def test_phases_join_up_to_the_text(text):
    phases = split_phases(text)
    assert "".join(phases) == text
    assert all(phase.strip() for phase in phases[:-1])


def test_things_are_concrete_nouns_and_compounds():
    found = things(
        "In the image, two bears and a man with a tennis racket stand by a kitchen sink."
    )
    assert [thing.name for thing in found][:2] == ["bears", "man"]
    assert found[-1].name == "kitchen sink"
    assert [thing.plural for thing in found[:2]] == [True, False]


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("A dog sits,|! near a cat,| and a cup.| A bird flies.", "A dog sits. A bird flies."),
        ("!A cat sits,| by a cup.| A bird flies.", " A bird flies."),
        ("A dog sits.|! A cat| and a cup", "A dog sits."),
    ],
)
def test_a_dropped_phase_leaves_whole_sentences(marked, expected):
    assert without_doubts((p.lstrip("!"), p[0] != "!") for p in marked.split("|")) == expected


def test_what_counts_as_broken():
    assert not any(
        is_broken(text, False) for text in ("A cat, a dog.", 'It says "Wait..."', "Etc., a cup.")
    )
    assert all(
        is_broken(text, False) for text in ("A cat,.", "A cat,, a dog.", "A cat..", "A cat,")
    )
    assert not is_broken("A cat,", cut_off=True)


def test_a_parse_overrules_a_boundary_inside_a_noun_phrase(monkeypatch):
    from spacy.tokens import Doc
    from spacy.vocab import Vocab

    with pytest.raises(UnmirageError, match="no spaCy pipeline"):
        split_phases("A dog sits. A cat sits.", "no_such_pipeline")
    parse = Doc(Vocab(), ["A", "salt", "and"], heads=[2, 2, 2], deps=["det", "nmod", "ROOT"])
    monkeypatch.setattr("unmirage.reward.phases.load_parser", lambda _: lambda text: parse)
    assert split_phases("A salt and pepper shaker") == ["A salt", " and pepper shaker"]
    assert split_phases("A salt and pepper shaker", "parser") == ["A salt and pepper shaker"]
