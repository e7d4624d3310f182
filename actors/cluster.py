"""Joins the cluster that RAY_ADDRESS names, or starts a private one, and shares it out."""

import logging
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
import ray.data
import ray.train
import ray.tune
import yaml
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from unmirage.errors import UnmirageError
from unmirage.settings import ClusterSettings
from unmirage.storage import Place

_MOST_THREADS = 16
"""Past this, a second copy of the model makes better use of a processor."""
_THREADS_PER_GPU = 4
_LAUNCHED = "ray_bootstrap_config.yaml"


@dataclass(frozen=True)
class Crew:
    """The workers of every stage. Stages run one at a time, so each has the whole cluster."""

    workers: int
    cpus: float
    gpus: float
    one_node: bool
    shared: tuple[Place, ...] = ()
    """Files that every worker must see."""

    def split(self) -> tuple["Crew", "Crew"]:
        """Model actors and Train workers, to run at once. A lone worker's share is halved."""
        if self.workers == 1:
            half = replace(self, cpus=self.cpus // 2 or 0.5, gpus=self.gpus // 2 or self.gpus / 2)
            return half, half
        trainers = max(1, self.workers // 4)
        return replace(self, workers=self.workers - trainers), replace(self, workers=trainers)


@contextmanager
def connect(settings: ClusterSettings, device: str, shared: Sequence[Place] = ()) -> Iterator[Crew]:
    """Refuses a cluster with a node that cannot see the files `shared`."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            with _quiet_backend():
                if os.environ.get("RAY_ADDRESS"):
                    _join()
                else:
                    _start(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            stack.callback(ray.shutdown)
            # As a scheduler ends a job. Ray's own handler would print a stack trace.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        _silence()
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
    if not (os.environ.get("RAY_ADDRESS") and (file := Path.home() / _LAUNCHED).exists()):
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


def plan(nodes: Sequence[dict[str, float]], settings: ClusterSettings, device: str) -> Crew:
    """Refuses what the nodes cannot hold, since Ray would wait for it for ever."""
    if settings.wait:
        gpus = settings.gpus_per_worker or int(device != "cpu")
        cpus = settings.cpus_per_worker or max(1, _THREADS_PER_GPU * gpus)
        return Crew(settings.workers or 1, cpus, gpus, one_node=False)
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes]
    wants_gpu = device == "cuda" or (device == "auto" and any(gpus for _, gpus in sizes))
    gpus = settings.gpus_per_worker or int(wants_gpu)
    if gpus:
        fair = min((c // (g // gpus) for c, g in sizes if g >= gpus), default=1)
        cpus = settings.cpus_per_worker or max(1, min(fair, _THREADS_PER_GPU * gpus))
    else:
        largest = max(c for c, _ in sizes)
        per_node = -(-(settings.workers or 1) // max(1, sum(c > 0 for c, _ in sizes)))
        cpus = settings.cpus_per_worker or max(1, min(largest // per_node, _MOST_THREADS))
    room = sum(min(c // cpus, g // gpus) if gpus else c // cpus for c, g in sizes)
    workers = settings.workers or max(1, room)
    if workers > room:
        has = ", ".join(f"{c} CPUs and {g} GPUs" for c, g in sizes)
        raise UnmirageError(
            f"the cluster cannot hold {workers} worker(s) of {cpus} CPUs and {gpus} GPUs, as its "
            f"nodes have {has}: change --device or the --cluster flags, or add nodes"
        )
    return Crew(workers, cpus, gpus, one_node=len(sizes) == 1)


def loopback_environment(home: Path) -> dict[str, str]:
    """What keeps Ray's processes from listening on, or calling, anything but this machine."""
    # Without this file, the dashboard asks the cloud metadata addresses where it is running.
    (home / _LAUNCHED).write_text("{}")
    return {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }


def _join() -> None:
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        address = os.environ["RAY_ADDRESS"]
        raise UnmirageError(
            f"no Ray answers at RAY_ADDRESS={address}: fix it or unset it"
        ) from error


def _start(home: Path) -> None:
    # Loopback is open to every user of the machine, so the private cluster has a token too.
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    ray_constants.ENABLE_RAY_CLUSTER = False  # this process has read the variable already
    real_home = str(Path.home())
    with patch.dict(os.environ, loopback_environment(home)):
        ray.init(
            address="local",
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            object_store_memory=2**29,  # only names and receipts pass through it
            # Workers get the user's home back, for the model cache and any credentials.
            runtime_env={"env_vars": {"HOME": real_home}},
        )


@contextmanager
def _quiet_backend() -> Iterator[None]:
    """Ray's C++ logger warns of Ray Data's own actors, and announces being told not to."""
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _silence() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    for name in ("ray", "ray.data", "ray.train", "ray.tune"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
