"""Faults that need no cluster. tests/on_ray/test_cluster.py kills processes and nodes."""

import json
import resource
import shutil
import signal

import pytest
import torch

from tests.test_cli import refusal
from unmirage.engine.decoder import Decoder
from unmirage.engine.method import BASE
from unmirage.errors import UnmirageError
from unmirage.run import Run
from unmirage.storage import Place
from unmirage.training import Learner, fit
from unmirage.workflows.cli import main
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline


@pytest.fixture
def data(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "data")


@pytest.fixture
def command(no_ray, data, engine, tmp_path):
    flags = f"--data {data} --out {tmp_path / 'run'} --model {engine.settings.model}"
    small = "--max-new-tokens 8 --dtype float32 --cluster.shard-size 2 --methods devils"
    return ["eval", *flags.split(), *small.split()]


def answers(run, method="base"):
    rows = Run.open(str(run)).finished(f"test-{method}").rows()
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row["text"] for row in rows}


def test_a_full_disk_ends_with_one_line_and_the_same_command_finishes(command, tmp_path):
    main([*command, "--out", str(tmp_path / "clean")])
    run, limits = tmp_path / "run", resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        write_rows = Place.write_rows

        def fill_the_disk_at_the_second_shard(place, rows):
            if place.name.startswith("00001"):
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            try:
                write_rows(place, rows)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
        patch.setattr(Place, "write_rows", fill_the_disk_at_the_second_shard)
        assert "cannot write" in refusal(*command)
    assert not list(run.glob("*/*/00001.*")) + list(run.rglob(".*"))
    main(command)
    assert answers(run) == answers(tmp_path / "clean")


@pytest.mark.parametrize("name", ["00001.parquet", "00001.receipt.json", "manifest.json"])
def test_a_truncated_file_is_found_and_redone(command, tmp_path, name):
    main(command)
    before, (file,) = answers(tmp_path / "run"), tmp_path.glob(f"run/test-base/*/{name}")
    untouched = file.with_name("00000.parquet").stat().st_mtime_ns
    file.write_bytes(file.read_bytes()[:40])
    main(command)
    assert answers(tmp_path / "run") == before
    assert file.stat().st_size > 40
    assert file.with_name("00000.parquet").stat().st_mtime_ns == untouched


def test_changed_settings_or_images_are_never_answered_from_an_old_out(command, data, tmp_path):
    main(command)
    before = answers(tmp_path / "run")
    main([*command, "--max-new-tokens", "2"])
    assert answers(tmp_path / "run") != before
    shutil.copy(data / "test/000000000021.jpg", data / "test/000000000020.jpg")
    main(command)
    assert answers(tmp_path / "run") == before | {"20": before["21"]} != before


def test_a_second_command_on_the_same_out_is_refused(command, data, engine, tmp_path):
    with Pipeline(Config(engine.settings.model, data=data, out=str(tmp_path / "run"))):
        assert "is in use by process" in refusal(*command)
    main(command)
    assert len(answers(tmp_path / "run")) == 5


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_text("no")])
def test_a_bad_image_is_listed_and_left_out_of_every_method(command, data, tmp_path, spoil):
    spoil(data / "test/000000000020.jpg")
    main(command)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert [method["captions"] for method in results["methods"].values()] == [4, 4]
    assert sorted(results["ids"]) == ["18", "19", "21", "22"]
    assert list(Run.open(str(tmp_path / "run")).finished("test-base").summary["skipped"]) == ["20"]
    spoil(data / "test/000000000021.jpg")
    assert "2 of 5 images" in refusal(*command)


def test_out_of_memory_halves_the_batch_and_changes_no_answer(engine, pictures, monkeypatch):
    expected, forward, sizes = engine.map(BASE.answer, pictures), Decoder._forward, []
    monkeypatch.setattr(engine, "_fitting", 99)

    def limited(decoder, feeds, most=2):
        sizes.append(len(feeds))
        if len(feeds) > most and len(sizes) > 3:
            raise torch.OutOfMemoryError
        return forward(decoder, feeds)

    monkeypatch.setattr(Decoder, "_forward", limited)
    assert engine.map(BASE.answer, pictures) == expected
    assert (max(sizes), engine.batch_size(1), engine.decoder.cache.in_use) == (5, 2, 0)
    monkeypatch.setattr(Decoder, "_forward", lambda *args: limited(*args, most=0))
    with pytest.raises(UnmirageError, match="one image does not fit"):
        engine.map(BASE.answer, pictures)


class Bowl(Learner):
    """Its gradient is not finite at step `breaks`, and so its loss a step later."""

    steps, learning_rate = 9, 0.1

    def __init__(self, breaks=None):
        super().__init__()
        self.x, self.breaks, self.seen = torch.nn.Parameter(torch.ones(())), breaks, []

    def batches(self, start):
        return iter(range(start, self.steps))

    def loss(self, batch, team):
        self.seen.append(batch)
        return self.x**2 + ((0 * self.x).sqrt() if batch == self.breaks else 0)


def test_training_stops_at_a_bad_loss_and_goes_on_from_the_last_good_checkpoint(tmp_path):
    checkpoint, clean = Place.at(tmp_path / "checkpoint"), Bowl()
    fit(clean, Place.at(tmp_path / "other"))
    with pytest.raises(UnmirageError, match="not finite at step 5"):
        fit(Bowl(breaks=4), checkpoint, checkpoint_seconds=0)
    fit(resumed := Bowl(), checkpoint)
    assert (resumed.seen, resumed.x) == ([4, 5, 6, 7, 8], clean.x)

    checkpoint.write(checkpoint.read()[:-3])
    fit(redone := Bowl(), checkpoint)
    assert (redone.seen, redone.x) == (clean.seen, clean.x)
