import os
import time
from contextlib import nullcontext
from socket import gethostname

import pytest

from unmirage import provenance
from unmirage.actors.crew import Crew, plan
from unmirage.actors.receipts import Receipt, unfinished
from unmirage.claim import claim
from unmirage.errors import UnmirageError
from unmirage.run import Run
from unmirage.settings import ClusterSettings, ModelSettings, SaeSettings
from unmirage.storage import Place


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
        ([HEAD], {"workers": 8, "wait": True}, "auto", Crew(8, 4, 1, False)),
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


def test_a_damaged_manifest_or_receipt_means_not_done(run):
    stage = run.stage("sae")
    stage.finish({}, seconds=1)
    (stage.folder / "manifest.json").write(b'{"format": 1, "fi')
    (stage.folder / "00000.receipt.json").write(b"")
    assert not stage.done
    assert unfinished("ab", 2, stage.folder) == {0: "ab"}


def test_a_folder_takes_one_command_at_a_time(run):
    with claim(run.folder), pytest.raises(UnmirageError, match=f"in use by process {os.getpid()}"):
        claim(run.folder).__enter__()
    assert not run.folder.names(".claim-*")


@pytest.mark.parametrize(
    ("host", "age", "taken"), [(gethostname(), 0, True), ("other", 600, True), ("other", 5, False)]
)
def test_a_claim_ends_with_its_process_or_lapses(run, host, age, taken):
    holder = {"host": host, "pid": os.getpid(), "born": -1, "renewed": time.time() - age}
    (run.folder / ".claim-earlier").write_json(holder)
    outcome = nullcontext() if taken else pytest.raises(UnmirageError, match="on other")
    with outcome, claim(run.folder) as ours:
        assert run.folder.names(".claim-*") == [ours.name]


def test_the_record_of_commands_holds_no_secret(run):
    words = ["run", "--out", "s3://name:hush@bucket/run?region=eu&X-Amz-Signature=hush"]
    for _ in range(2):
        provenance.note(run, words, ModelSettings(model="abfs://box/model?sig=hush"))
    (entry,) = provenance.commands(run)
    assert entry["command"] == "run --out 's3://bucket/run?region=eu&'"
    assert entry["settings"]["model"] == "abfs://box/model?"
