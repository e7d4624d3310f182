import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unmirage.reward.phases import split_phases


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
        "The objects are:|\n\n1. **Lamp**:| a brass lamp|\n2. A desk|\n- a chair\n",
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
