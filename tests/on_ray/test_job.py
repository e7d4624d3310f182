"""A workflow script under `ray job submit`, on a head that listens on loopback."""

import json

import pytest
import torch
from torch.testing import assert_close

from tests.conftest import ROOT
from tests.on_ray.processes import start_head, watch
from unmirage.run import Run
from unmirage.sae.model import Sae, sae_file
from unmirage.sae.shards import Activations
from unmirage.sae.train import SaeLearner
from unmirage.settings import SaeSettings
from unmirage.storage import Place
from unmirage.training import fit


@pytest.fixture(scope="module")
def checkout(tmp_path_factory, tiny_model):
    """Where the head starts. Its standing config only makes the model a tiny one."""
    folder = tmp_path_factory.mktemp("checkout")
    (folder / "workflows").symlink_to(ROOT / "workflows")
    (folder / "tiny.yaml").write_text(f"model: {tiny_model('smolvlm')}\nmax_new_tokens: 16")
    return folder


@pytest.fixture(scope="module")
def head(checkout):
    with start_head(
        2, variables={"UNMIRAGE_CONFIG": str(checkout / "tiny.yaml")}, cwd=checkout
    ) as head:
        yield head


def submitted(head, *words):
    environment = head.environment | {"RAY_ADDRESS": head.dashboard}
    return watch("ray", "job", "submit", *words, also=head.pid, env=environment, cwd=ROOT)


@pytest.fixture(scope="module")
def submit(head):
    return lambda *words: submitted(head, "--working-dir", ".", "--", "python", *words)


@pytest.mark.slow
def test_the_script_runs_as_typed_and_says_where_its_output_went(head, checkout):
    job = submitted(head, "workflows/sae_train.py")
    assert job.code == 0, job.output
    assert f"The run is in {checkout / 'runs/sample'}" in job.output
    assert Run.open(str(checkout / "runs/sample")).finished("sae").summary["layers"]


def test_a_job_trains_on_two_workers_the_sae_that_one_would(submit, sample, tiny_model, tmp_path):
    turns = [{"from": "human", "value": "<image>\ndescribe"}, {"from": "gpt", "value": "A cat."}]
    record = {"id": 1, "image": "coco/train2017/000000000002.jpg", "conversations": turns}
    (tmp_path / "records.json").write_text(json.dumps([record]))
    job = submit(
        "workflows/sae_train.py",
        *("--data", sample, "--sharegpt4v", tmp_path / "records.json", "--out", tmp_path / "run"),
        *("--model", tiny_model("smolvlm"), "--record.layers", 1, 2, "--max-new-tokens", 16),
        *("--sae.k", 4, "--sae.batch-size", 33, "--cluster.workers", 2, "--cluster.shard-size", 5),
    )
    assert job.code == 0, job.output
    assert job.addresses
    assert not job.beyond_loopback

    run = Run.open(str(tmp_path / "run"))
    residuals, saes = run.finished("residuals"), run.finished("sae")
    assert residuals.summary["images"] == 13
    assert list(run.finished("features").summary["layers"]) == ["1", "2"]

    settings = SaeSettings(k=4, batch_size=33)
    alone = SaeLearner(Activations(residuals.shards), (1, 2), settings, 0, torch.device("cpu"))
    untrained = alone.saes[1].W_dec.detach().clone()
    fit(alone, Place.at(tmp_path / "checkpoint"))
    trained = Sae.load(sae_file(saes.folder, 2))
    assert (trained.W_dec - untrained).abs().max() > 0.01
    assert_close(trained.state_dict(), alone.saes[1].state_dict(), atol=1e-3, rtol=1e-3)


def test_a_job_that_the_cluster_cannot_hold_fails_with_one_line(
    submit, sample, tiny_model, tmp_path
):
    sound = "--data", sample, "--out", tmp_path, "--model", tiny_model("smolvlm")
    job = submit("workflows/sae_train.py", *sound, "--device", "cuda")
    assert job.code != 0
    assert "the cluster cannot hold" in job.output
    assert "Traceback" not in job.output
