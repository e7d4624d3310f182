"""Runs the core's training loop on Ray Train workers."""

import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch
from ray.train.backend import Backend, BackendConfig
from ray.train.torch import TorchConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from unmirage.actors.cluster import ray_storage
from unmirage.actors.crew import Crew
from unmirage.actors.meter import Meter
from unmirage.curves import Curves
from unmirage.errors import UnmirageError
from unmirage.hardware import pick_device
from unmirage.storage import Place
from unmirage.training import Learner, Team, fit

PERCENT = 100
_RESTARTS = 8
"""From the last checkpoint, after a worker or its machine is lost."""
_CHECKPOINT, _OUTCOME = ".checkpoint.safetensors", ".outcome.json"


def train(
    learner: Callable[[torch.device], Learner[Any]],
    device: str,
    folder: Place,
    crew: Crew,
    meter: Meter,
) -> dict[str, Any]:
    """Trains into `folder`, from its checkpoint if it has one, and returns what was measured."""
    gpus = 0 if device == "cpu" else min(crew.gpus, 1)
    # Any number of workers gives the same model, so it starts with those that are there.
    workers = crew.workers if crew.one_node or crew.workers == 1 else (1, crew.workers)
    # Ray's own state is thrown away, because it would resume a run whatever its settings were.
    with ray_storage(folder, crew) as storage, tempfile.TemporaryDirectory() as meeting:
        here = crew.one_node or ray.util.get_node_ip_address() == "127.0.0.1"
        DataParallelTrainer(
            _loop,
            train_loop_config={
                "learner": learner,
                "device": device,
                "folder": folder,
                "meter": meter,
            },
            backend_config=_FileRendezvous(meeting, bool(gpus)) if here else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=bool(gpus),
                resources_per_worker={"CPU": crew.cpus, "GPU": gpus},
            ),
            run_config=ray.train.RunConfig(
                **storage,
                failure_config=ray.train.FailureConfig(max_failures=_RESTARTS),
            ),
        ).fit()
    outcome = (folder / _OUTCOME).read_json()
    (folder / _OUTCOME).delete()
    if "error" in outcome:
        raise UnmirageError(outcome["error"])
    (folder / _CHECKPOINT).delete()
    return outcome


def _loop(config: dict[str, Any]) -> None:
    context, folder, meter = ray.train.get_context(), config["folder"], config["meter"]
    team = Team(context.get_world_rank(), context.get_world_size())
    device = pick_device(config["device"])
    if device.type == "cuda":
        torch.cuda.set_device(device := ray.train.torch.get_device())
    try:
        learner = config["learner"](device=device)
        fit(
            learner,
            folder / _CHECKPOINT,
            team,
            on_step=lambda step: meter.report("steps", PERCENT * step // learner.steps),
            curves=Curves(folder) if team.rank == 0 else None,
        )
        outcome = learner.finish(folder) if team.rank == 0 else {}
    except UnmirageError as error:  # every worker meets it, and a retry would not mend it
        outcome = {"error": str(error)}
    if team.rank == 0:
        (folder / _OUTCOME).write_json(outcome)


@dataclass
class _FileRendezvous(BackendConfig):
    """For one machine. Torch's default rendezvous would listen on every interface."""

    folder: str
    cuda: bool

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, workers: Any, config: _FileRendezvous) -> None:
        if len(workers) > 1:
            url = f"file://{config.folder}/{uuid.uuid4().hex}"
            shared = "nccl" if config.cuda else "gloo", url, len(workers)
            ranks = range(len(workers))
            ray.get([workers.execute_single_async(rank, _join, *shared, rank) for rank in ranks])


def _join(backend: str, url: str, size: int, rank: int) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(backend, url, world_size=size, rank=rank)
