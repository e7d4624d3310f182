"""A run on S3, on a cluster that starts with no workers, with each kind of process killed once."""

import json
import re
import sys
from contextlib import suppress
from pathlib import Path

import jsonschema
import psutil
import pytest
import ray
import yaml

from tests.conftest import ROOT
from tests.on_ray.processes import BIN, family_of, start_head, start_store, watch
from unmirage.run import Run
from unmirage.storage import Place
from unmirage.workflows.config import Config, parse


def test_cluster_yaml_fits_rays_schema_and_exposes_nothing():
    text = (ROOT / "cluster.yaml").read_text()
    cluster = yaml.safe_load(text)
    schema = json.loads(
        Path(ray.__file__).with_name("autoscaler").joinpath("ray-schema.json").read_text()
    )
    jsonschema.validate(cluster, schema)
    assert re.findall(r"--dashboard-host=(\S+)", text) == ["127.0.0.1"]
    assert "RAY_AUTH_MODE=token" in cluster["setup_commands"][-1]
    assert not re.search(r"_TOKEN=", text)
    assert parse(Config, ["--config", str(ROOT / "configs/cluster.yaml")], "", "").out


@pytest.fixture(scope="module")
def bucket():
    with start_store() as (uri, variables), pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield Place.at(uri)


@pytest.fixture(scope="module")
def head(bucket):
    with start_head(0, workers={"CPU": 1, "GPU": 1}) as head:
        yield head


class Saboteur:
    """Kills each of its victims once, in turn, as soon as that one is at work."""

    def __init__(self, head, out):
        self.head, self.out, self.placed, self.killed = head, out, set(), []

    def __call__(self, driver):
        files = "\n".join(self.out.listing(recursive=True))
        actors = self.head.processes("ray::MapWorker")
        with suppress(psutil.Error):
            self.placed |= {actor.parent().pid for actor in actors}
            for name, due, victims in [
                ("actor", r"^objects/.*receipt", actors[:1]),
                ("trainer", r"^head/", [p for p in self.head.processes("Worker") if trains(p)][:1]),
                ("node", r"^tune-base/.*receipt", actors and family_of(actors[0].parent().pid)),
                ("trial", r"^trials/", self.head.processes("ray::(Trial|_Inner)")),
                ("driver", r"^test-base/.*receipt", [driver]),
            ]:
                if name not in self.killed and victims and re.search(due, files, re.MULTILINE):
                    self.killed.append(name)
                    for victim in victims:
                        with suppress(psutil.NoSuchProcess):
                            victim.kill()


def trains(process):
    """Whether it has joined the other Train workers."""
    with suppress(OSError):
        return any(
            "gloo" in name.read_text() for name in Path(f"/proc/{process.pid}").glob("task/*/comm")
        )
    return False


@pytest.mark.slow
def test_every_sample_is_there_once_whatever_is_killed(head, bucket, sample, tiny_model):
    data, out = bucket / "my data", bucket / "run"
    for name in Place.at(sample).listing(recursive=True):
        (data / name).write((sample / name).read_bytes())
    flags = "--device cpu --cluster.gpus-per-worker 1 --cluster.shard-size 1 --max-new-tokens 48"
    flags += " --head.epochs 400 --search.methods guard --search.trials 2"
    command = BIN / "unmirage", "run", "--data", data, "--out", out, *flags.split()
    command += "--model", tiny_model("smolvlm")

    saboteur = Saboteur(head, out)
    first = watch(*command, meanwhile=saboteur, also=head.pid, env=head.environment, timeout=700)
    assert saboteur.killed == ["actor", "trainer", "node", "trial", "driver"], first.output
    assert len(saboteur.placed) >= 2
    second = watch(*command, also=head.pid, env=head.environment)
    assert second.code == 0, second.output
    assert not first.beyond_loopback | second.beyond_loopback

    run = Run.open(out.uri)
    objects = run.finished("objects")
    receipts = [(objects.folder / n).read_json() for n in objects.folder.names("*.receipt.json")]
    assert sorted(int(key) for receipt in receipts for key in receipt["ids"]) == [*range(1, 13)]
    assert run.finished("head").summary["things"] == sum(objects.shards.values())
    for name, ids in ("tune-base", range(13, 18)), ("test-base", range(18, 23)):
        assert sorted(int(row["id"]) for row in run.finished(name).rows()) == [*ids]
    search = run.finished("search").summary
    assert ([trial["images"] for trial in search["trials"]], search["failures"]) == ([5] * 3, [])
    assert not [name for name in out.listing(recursive=True) if ".ray" in name or ".claim" in name]


@pytest.mark.slow
def test_a_folder_that_a_node_cannot_see_is_refused_up_front(head, tmp_path):
    script = f"""
from unmirage.actors.cluster import ClusterSettings, Place, connect
with connect(ClusterSettings(), "auto") as crew:
    print("sized", crew.workers, crew.gpus)
    connect(ClusterSettings(), "auto", [Place("{tmp_path}/elsewhere")]).__enter__()
"""
    refused = watch(sys.executable, "-c", script, env=head.environment)
    assert "sized 2 1" in refused.output
    assert f"cannot see {tmp_path}/elsewhere" in refused.output.splitlines()[-1]
