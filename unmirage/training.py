"""The training loop of both models: data-parallel, with checkpoints and exact resume."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, distributed, nn

from unmirage.curves import Curves
from unmirage.errors import DamagedError, UnmirageError
from unmirage.hardware import fast_products, keep_freed_memory, memory_bound_by
from unmirage.storage import Place

Batch = TypeVar("Batch")

WARM_UP, DECAY = 0.05, 0.2
"""The shares of the steps over which the learning rate rises, and falls to zero."""


@dataclass(frozen=True)
class Team:
    """The workers that share each batch. All draw the same batches, so none can run out early."""

    rank: int = 0
    size: int = 1

    def share(self, rows: Tensor) -> Tensor:
        return rows[self.rank :: self.size]

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor


ALONE = Team()


class Learner(nn.Module, Generic[Batch]):
    """A model with its data and its loss. Its state dict holds all that resuming needs."""

    steps: int
    learning_rate: float
    step = 0
    """The one under way."""

    def __init__(self) -> None:
        super().__init__()
        self.gauges: dict[str, Tensor] = {}
        """What `loss` last saw, for the curves."""

    def batches(self, start: int) -> Iterator[Batch]:
        """The batches from step `start` on, the same on every worker and in every attempt."""
        raise NotImplementedError

    def loss(self, batch: Batch, team: Team) -> Tensor:
        """This worker's term of the batch's loss: the workers' terms add up to the whole."""
        raise NotImplementedError

    def constrain(self) -> None:
        """Runs after every step."""

    def finish(self, folder: Place) -> dict[str, Any]:
        """Writes the trained model into `folder`, and returns what was measured of it."""
        raise NotImplementedError


def epochs(rows: Tensor, size: int, seed: int) -> Iterator[Tensor]:
    """Batches of `rows`, in a new order each time round, without end."""
    random = torch.Generator().manual_seed(seed)
    while True:
        yield from rows[torch.randperm(len(rows), generator=random)].split(size)


def schedule(step: int, steps: int) -> float:
    return min(1.0, (step + 1) / (WARM_UP * steps), (steps - step) / (DECAY * steps))


@memory_bound_by("the training's batch size")
@fast_products()
def fit(
    learner: Learner[Any],
    checkpoint: Place,
    team: Team = ALONE,
    on_step: Callable[[int], None] = lambda step: None,
    checkpoint_seconds: float = 120,
    curves: Curves | None = None,
) -> None:
    keep_freed_memory()
    trained = [parameter for parameter in learner.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, fused=True)
    start = _restore(learner, optimizer, checkpoint)
    saved = time.monotonic()
    for step, batch in enumerate(learner.batches(start), start):
        learner.step = step
        optimizer.param_groups[0]["lr"] = learner.learning_rate * schedule(step, learner.steps)
        optimizer.zero_grad()
        loss = learner.loss(batch, team)
        loss.backward()
        if not (total := team.sum(loss.detach())).isfinite():
            raise UnmirageError(f"the loss is not finite at step {step}: lower the learning rate")
        for parameter in trained:
            assert parameter.grad is not None
            team.sum(parameter.grad)
        optimizer.step()
        with torch.no_grad():
            learner.constrain()
        if curves:
            curves.add(step, learner.steps, {"loss": total, **learner.gauges})
        due = team.rank == 0 and time.monotonic() - saved >= checkpoint_seconds
        # Weights go bad a step before the loss shows it.
        if due and all(parameter.isfinite().all() for parameter in trained):
            _save(learner, optimizer, step + 1, checkpoint)
            saved = time.monotonic()
            if curves:
                curves.save()
        on_step(step + 1)
    if curves:
        curves.save()


def _save(learner: nn.Module, optimizer: torch.optim.Optimizer, step: int, place: Place) -> None:
    moments = {
        f"adam.{index}.{name}": value
        for index, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }
    place.write_tensors({"step": torch.tensor(step), **moments, **learner.state_dict()})


def _restore(learner: nn.Module, optimizer: torch.optim.Optimizer, place: Place) -> int:
    try:
        tensors = place.read_tensors()
    except (FileNotFoundError, DamagedError):
        return 0
    if not learner.state_dict().keys() <= tensors.keys():  # another model's, so of no use
        return 0
    learner.load_state_dict({name: tensors.pop(name) for name in learner.state_dict()})
    step, state = int(tensors.pop("step")), optimizer.state_dict()
    for key, value in tensors.items():
        _, index, name = key.split(".")
        state["state"].setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(state)
    return step
