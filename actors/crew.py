"""Shares a cluster out among workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unmirage.errors import UnmirageError
from unmirage.settings import ClusterSettings
from unmirage.storage import Place

_MOST_THREADS = 16
"""Past this, a second copy of the model makes better use of a processor."""
_THREADS_PER_GPU = 4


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
