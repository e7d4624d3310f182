"""Carries progress from the workers to a bar on the driver."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from unmirage.progress import advance, every_second, progress_bar


class _Counts:
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.attempts: Counter[str] = Counter()
        self.efforts: dict[str, Counter[str]] = {}

    def begin(self, part: str) -> int:
        self.attempts[part] += 1
        return self.attempts[part]

    def set(self, part: str, done: int) -> None:
        self.counts[part] = done

    def note(self, worker: str, effort: Counter[str]) -> None:
        self.efforts[worker] = effort

    def totals(self) -> tuple[int, Counter[str]]:
        return sum(self.counts.values()), sum(self.efforts.values(), Counter())

    def clear(self) -> None:
        self.counts.clear()
        self.attempts.clear()
        self.efforts.clear()


@dataclass(frozen=True)
class Meter:
    """Can be sent to any worker. Each part reports its own total, so a retry counts once."""

    counts: Any

    @classmethod
    def start(cls) -> "Meter":
        """On the driver's node, since any other may be taken away."""
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        counts = ray.remote(num_cpus=0, max_restarts=-1, scheduling_strategy=here)(_Counts)
        return cls(counts.remote())

    def begin(self, part: str) -> int:
        """Which attempt at `part` this is, from 1."""
        return ray.get(self.counts.begin.remote(part))

    def report(self, part: str, done: int) -> None:
        self.counts.set.remote(part, done)

    def note(self, worker: str, effort: Counter[str]) -> None:
        self.counts.note.remote(worker, effort)

    @contextmanager
    def showing(self, title: str, total: int | None, unit: str, done: int = 0) -> Iterator[None]:
        def update() -> None:
            more, effort = ray.get(self.counts.totals.remote())
            advance(bar, done + more - bar.n, effort)

        ray.get(self.counts.clear.remote())
        with progress_bar(title, total, unit, done) as bar:
            with every_second(update):
                yield
            bar.update((total or bar.n) - bar.n)
