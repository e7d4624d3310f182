from dataclasses import asdict, replace

import pytest

from unmirage.actors.cluster import Crew, plan
from unmirage.actors.pool import Receipt, unfinished
from unmirage.errors import UnmirageError
from unmirage.metrics.chair import ChairScores
from unmirage.run import Run
from unmirage.settings import ClusterSettings, ModelSettings, SaeSettings, SearchSettings
from unmirage.storage import Place
from unmirage.tune.objective import judge
from unmirage.tune.search import Outcome, pick_recipes


@pytest.fixture(params=["{}", "file://{}"])
def run(tmp_path, request):
    run = Run(Place.at(request.param.format(tmp_path / "run")))
    run.begin(ModelSettings("first"), "weights", "first")
    return run


def test_a_stage_is_done_only_for_its_own_settings_and_while_its_files_are_whole(run):
    stage = run.stage("sae", SaeSettings(k=8))
    (stage.folder / "shard").write(b"whole")
    assert not stage.done
    stage.finish({"rows": 1}, seconds=2)
    assert run.stage("sae", SaeSettings(k=8)).done
    assert not run.stage("sae", SaeSettings(k=9)).done
    (stage.folder / "shard").write(b"cut")
    assert not stage.done


def test_other_weights_and_later_formats_are_refused(run):
    with pytest.raises(UnmirageError, match="weights of first, and those of second differ"):
        run.begin(ModelSettings("second"), "other", "second")
    assert run.settings.model == "first"
    (run.folder / "run.json").write_json({"format": 99})
    with pytest.raises(UnmirageError, match="format 99"):
        run.stages()


def test_a_shard_is_redone_if_it_is_absent_truncated_or_had_an_unreadable_image(run):
    for index, (size, skipped) in enumerate([(5, {}), (9, {}), (5, {"4": "unreadable"})]):
        (run.folder / f"{index}").write(b"whole")
        receipt = Receipt(f"{index}", size, rows=1, ids=[], skipped=skipped, notes={})
        (run.folder / f"{index:05}.receipt.json").write_json(receipt)
    assert unfinished("abcdefg", 2, run.folder) == {1: "cd", 2: "ef", 3: "g"}


LAPTOP, HEAD, GPUS = {"CPU": 2.0}, {}, {"CPU": 16.0, "GPU": 8.0}


@pytest.mark.parametrize(
    ("nodes", "settings", "device", "crew"),
    [
        ([LAPTOP], {}, "auto", Crew(1, 2, 0, True)),
        ([LAPTOP], {"workers": 2}, "auto", Crew(2, 1, 0, True)),
        ([{"CPU": 64.0}], {}, "auto", Crew(4, 16, 0, True)),
        ([HEAD, GPUS, GPUS], {}, "auto", Crew(16, 2, 1, False)),
        ([GPUS], {"gpus_per_worker": 4}, "cuda", Crew(2, 8, 4, True)),
        ([GPUS], {}, "cpu", Crew(1, 16, 0, True)),
    ],
)
def test_workers_fill_the_cluster(nodes, settings, device, crew):
    assert plan(nodes, ClusterSettings(**settings), device) == crew


@pytest.mark.parametrize(
    ("settings", "device"),
    [({}, "cuda"), ({"workers": 3}, "auto"), ({"cpus_per_worker": 3}, "auto")],
)
def test_a_request_that_the_cluster_cannot_meet_is_refused(settings, device):
    with pytest.raises(UnmirageError, match="nodes have 2 CPUs and 0 GPUs"):
        plan([LAPTOP], ClusterSettings(**settings), device)


BASE = ChairScores(24, 8, 10, recall=42, words=100, repetition=3, f1=0, captions=200, vocabulary="")


def outcome(name, images=200, **changes):
    scores = replace(BASE, **changes)
    verdict = judge(scores, BASE, SearchSettings())
    return Outcome({name: {}} if name else {}, images, **asdict(verdict), scores={})


@pytest.mark.parametrize(
    "cheat", [{"words": 0, "recall": 0}, {"words": 85}, {"recall": 39.5}, {"repetition": 4.5}]
)
def test_saying_less_or_looping_never_wins(cheat):
    outcomes = [outcome(""), outcome("save", chair_s=0, chair_i_distinct=0, **cheat)]
    assert pick_recipes(outcomes)["tuned"] == {}


def test_the_winner_is_the_best_trial_that_saw_every_image():
    lucky = outcome("save", images=50, chair_s=2)
    good = outcome("psrd", chair_s=18, chair_i_distinct=5, recall=40.5)
    assert good.objective == pytest.approx((18 / 24 + 5 / 10) / 2)
    assert pick_recipes([outcome(""), lucky, good])["tuned"] == {"psrd": {}}
    assert pick_recipes([outcome(""), outcome("save")])["tuned"] == {}
