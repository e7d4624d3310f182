"""A workflow script under `ray job submit`, on a head that listens on loopback."""

import json
import os
import secrets
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from socket import create_connection

import pytest
import torch
from torch.testing import assert_close

from tests.conftest import ROOT
from tests.on_ray.processes import BIN, end, family_of, free_port, watch
from unmirage.actors.cluster import loopback_environment
from unmirage.run import Run
from unmirage.sae.model import Sae, sae_file
from unmirage.sae.shards import Activations
from unmirage.sae.train import SaeLearner
from unmirage.settings import SaeSettings
from unmirage.storage import Place
from unmirage.training import fit


@pytest.fixture(scope="module")
def submit():
    with tempfile.TemporaryDirectory() as home:  # short, as Ray's socket paths must be
        environment = os.environ | loopback_environment(Path(home))
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"
        names = "port", "dashboard-port", "dashboard-agent-listen-port", "ray-client-server-port"
        ports = {name: free_port() for name in names}
        start = f"ray start --head --block --num-cpus=2 --num-gpus=0 --temp-dir={home}".split()
        start += [f"--{name}={port}" for name, port in ports.items()]
        head = subprocess.Popen([*start, "--object-store-memory=200000000"], env=environment)
        try:
            wait_for(ports["dashboard-agent-listen-port"])
            address = f"--address=http://127.0.0.1:{ports['dashboard-port']}"
            job = "ray", "job", "submit", address, "--working-dir", ".", "--", "python"
            yield lambda *words: watch(*job, *words, also=head.pid, env=environment, cwd=ROOT)
        finally:
            processes = family_of(head.pid)
            head.terminate()
            end(processes, patience=10)


def wait_for(port):
    for _ in range(240):
        with suppress(ConnectionError), create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.5)
    pytest.fail("the head did not start")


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
