"""A connection to Ray: the workers that its nodes can hold, and the files that all must see."""

import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from unmirage.actors.crew import Crew, plan
from unmirage.actors.startup import LAUNCHED, running_ray
from unmirage.errors import UnmirageError
from unmirage.settings import ClusterSettings
from unmirage.storage import Place


@contextmanager
def connect(settings: ClusterSettings, device: str, shared: Sequence[Place] = ()) -> Iterator[Crew]:
    """Refuses a cluster with a node that cannot see the files `shared`."""
    with running_ray():
        crew = replace(plan(_nodes_at_most(), settings, device), shared=tuple(shared))
        if not crew.one_node:
            _on_every_node(crew.shared)
        yield crew


def require_seen(files: Sequence[Place]) -> None:
    for file in files:
        if not file.exists():
            raise UnmirageError(
                f"the node {socket.gethostname()} cannot see {file}: keep --data and --out "
                "on storage that all nodes share, such as a mounted volume or a bucket"
            )


@contextmanager
def ray_storage(folder: Place, crew: Crew) -> Iterator[dict[str, Any]]:
    """For Train's or Tune's own state, which all nodes must see. It is pickled, so it goes."""
    with tempfile.TemporaryDirectory() as local:
        scratch = Place(local) if crew.one_node else folder / ".ray"
        system, path = scratch.locate()
        try:
            yield {"storage_filesystem": system, "storage_path": path, "name": secrets.token_hex(4)}
        finally:
            scratch.delete()


def _nodes_at_most() -> list[dict[str, float]]:
    """What the autoscaler may start, which can be far more than what is there."""
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    # Ray has no call that tells it, but its launcher leaves the cluster's file on the head.
    if not (os.environ.get("RAY_ADDRESS") and (file := Path.home() / LAUNCHED).exists()):
        return alive
    config = yaml.safe_load(file.read_text())
    kinds = dict(config.get("available_node_types", {}))
    head, most = kinds.pop(config.get("head_node_type"), {}), config.get("max_workers", 2)
    workers = [
        k.get("resources", {}) for k in kinds.values() for _ in range(k.get("max_workers", most))
    ]
    possible = [head.get("resources", {}), *workers[:most]]
    return max(alive, possible, key=lambda nodes: sum(node.get("CPU", 0) for node in nodes))


def _on_every_node(files: Sequence[Place]) -> None:
    check = ray.remote(num_cpus=0)(require_seen)
    pins = (NodeAffinitySchedulingStrategy(n["NodeID"], False) for n in ray.nodes() if n["Alive"])
    try:
        ray.get([check.options(scheduling_strategy=pin).remote(files) for pin in pins])
    except UnmirageError as error:
        raise error.cause from None  # type: ignore[attr-defined]
    except ray.exceptions.TaskUnschedulableError:  # it has gone since, and the actors check again
        pass
