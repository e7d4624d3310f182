"""The search's space and its choice of a winner. tests/on_ray runs it."""

from dataclasses import asdict, replace

import pytest

from unmirage.errors import UnmirageError
from unmirage.methods.names import name_of, recipe_named
from unmirage.methods.packs import presets
from unmirage.metrics.chair import ChairScores
from unmirage.settings import SearchSettings
from unmirage.tune.objective import Outcome, front, pick_recipes, weigh
from unmirage.tune.space import Space, axes_of
from unmirage.validation import validated

BASE = ChairScores(24, 8, 10, recall=42, words=100, repetition=3, f1=0, captions=200, vocabulary="")


def outcome(name, images=200, seconds=1, error=0, **changes):
    scores = replace(BASE, **changes)
    errors = {"chair_s": 24 * error, "chair_i_distinct": 10 * error, "recall": 10 * error}
    verdict = asdict(weigh(scores, BASE, errors, SearchSettings()))
    recipe = {part: {} for part in name.split("+") if part}
    return Outcome(**verdict, recipe=recipe, images=images, seconds=seconds, scores=asdict(scores))


def winner(*trials):
    return "+".join(pick_recipes([outcome(""), *trials])["tuned"])


@pytest.mark.parametrize(
    "cheat", [{"words": 0, "recall": 0}, {"words": 85}, {"recall": 39.5}, {"repetition": 4.5}]
)
def test_saying_less_or_looping_never_wins(cheat):
    assert not winner(outcome("save", chair_s=0, chair_i_distinct=0, **cheat))


def test_the_winner_is_the_best_trial_that_saw_every_image():
    good = outcome("psrd", chair_s=18, chair_i_distinct=5, recall=40.5)
    assert good.objective == pytest.approx((18 / 24 + 5 / 10) / 2)
    assert winner(outcome("save", images=50, chair_s=2), good) == "psrd"
    assert not winner(outcome("save"))


def test_the_more_trials_there_were_the_clearer_a_winner_must_be():
    slight = outcome("save", chair_s=19.2, chair_i_distinct=8, error=0.1)
    assert winner(slight) == "save"
    assert not winner(slight, *[outcome("vcd")] * 20)


def test_a_further_method_must_gain_more_than_the_noise():
    def trial(name, share):
        return outcome(name, chair_s=24 * share, chair_i_distinct=10 * share, error=0.1)

    assert winner(trial("guard", 0.5), trial("save+guard", 0.45)) == "guard"
    assert winner(trial("guard", 0.5), trial("save+guard", 0.35)) == "save+guard"


def test_recall_that_only_just_holds_costs_a_little_and_still_beats_the_base_model():
    def trial(name, recall):
        return outcome(name, chair_s=2, chair_i_distinct=1, recall=recall, error=0.1)

    assert winner(trial("save", 40.2)) == "save"
    assert winner(trial("save", 40.2), trial("guard", 41)) == "guard"


def test_the_front_keeps_each_trade_off():
    trials = [
        outcome(""),
        outcome("slow and clean", chair_s=10, seconds=9),
        outcome("beaten", chair_s=12, seconds=9),
        outcome("terse", chair_s=5, recall=30, seconds=9),
        outcome("stopped", chair_s=1, images=50),
    ]
    assert front(trials) == [0, 1, 3]


def settings(**space):
    return validated(SearchSettings, {"space": space}, "test")


def test_a_users_space_gives_recipes_that_can_be_named():
    (run,) = presets()
    own = settings(vcd={"alpha": {"low": 1, "high": 4, "log": True}, "cutoff": [0.3]})
    space = Space.of(own, ("vcd", "guard"), run)
    vcd, guard, weaker, laxer = map(space.recipe, space.starting_points(6))
    assert vcd == {"vcd": {"alpha": 2, "cutoff": 0.3}}
    assert weaker["vcd"]["alpha"] < 2
    assert laxer["guard"]["tau"] < guard["guard"]["tau"]
    assert space.learnt() == [run.finished("head").key]
    assert recipe_named(name_of(vcd), None)["vcd"].items() >= vcd["vcd"].items()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"vcd": {"alfa": [1]}}, "did you mean alpha"),
        ({"vcd": {"cutoff": {"low": 0, "high": 2}}}, "cutoff must be from 0 to 1"),
        ({"vcd": {"alpha": {"low": 2, "high": 1}}}, "from 2.0 to 1.0"),
        ({"vcd": {"alpha": []}}, "no values"),
        ({"guard": {"reward": ["residual", "oracle"]}}, "reward"),
    ],
)
def test_a_mistake_in_the_space_is_found_before_any_trial(space, message):
    with pytest.raises(UnmirageError, match=message):
        axes_of(settings(**space), tuple(space))
