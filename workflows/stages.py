"""A run's stages on Ray, each of which runs only once."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from unmirage.actors import pool
from unmirage.actors.cluster import connect
from unmirage.actors.crew import Crew
from unmirage.actors.meter import Meter
from unmirage.actors.receipts import Receipt, Task, read_receipts, unfinished, write_bare_receipt
from unmirage.actors.train import PERCENT, train
from unmirage.datasets.splits import describe, require_few_skipped
from unmirage.errors import UnmirageError
from unmirage.images import image_key
from unmirage.progress import say
from unmirage.records import some_of
from unmirage.run import Run, Stage
from unmirage.samples import Sample
from unmirage.storage import Place
from unmirage.training import Learner
from unmirage.workflows.config import Config

Jobs = dict[str, tuple[Task, Sequence[Sample]]]
"""A task and its samples, by the name of their stage."""


class Stages(ExitStack):
    """Ray starts with the first stage that has work to do, and stops with the `with` block."""

    def __init__(self, run: Run, config: Config) -> None:
        super().__init__()
        self.run, self.config = run, config
        self.shared: list[Place] = []
        """Files that every node must see."""

    @cached_property
    def crew(self) -> Crew:
        return self.enter_context(connect(self.config.cluster, self.config.device, self.shared))

    @cached_property
    def meter(self) -> Meter:
        assert self.crew
        return Meter.start()

    def unseen(
        self, samples: Sequence[Sample], by: Collection[str], leave_out: bool = False
    ) -> list[Sample]:
        """Refuses, or leaves out, the images that the stages `by` have learnt from."""
        stages = (stage for name, stage in self.run.stages().items() if name in by)
        seen = {key for s in stages for receipt in read_receipts(s.folder) for key in receipt.ids}
        if both := sorted(seen.intersection(image_key(sample.path) for sample in samples)):
            problem = f"{self.run.folder} has learnt from {len(both)} of these images"
            if not leave_out or len(both) == len(samples):
                raise UnmirageError(
                    f"{problem} ({some_of(both)}): keep the run's --data, --seed and --images, "
                    "or leave them out of a benchmark with --partial"
                )
            say(f"{problem}, which are left out")
        return [sample for sample in samples if image_key(sample.path) not in seen]

    def note_seen(self, name: str, samples: Sequence[Sample]) -> None:
        """For images that are learnt from and leave no shards, so that `unseen` knows them."""
        ids = [image_key(sample.path) for sample in samples]
        self.once(name, ids, partial(write_bare_receipt, ids))

    def once(self, name: str, causes: object, work: Callable[[Place], dict[str, Any]]) -> Stage:
        """`work` fills the stage's folder and returns its summary, unless that is done already."""
        stage = self.run.stage(name, causes)
        if stage.done and not stage.summary.get("failures"):
            say(f"{name:<16}: already done")
        else:
            started = time.perf_counter()
            stage.finish(work(stage.folder), time.perf_counter() - started)
        self.run.adopt(stage)
        return stage

    def map(self, name: str, task: Task, samples: Sequence[Sample]) -> Stage:
        """Streams `samples` through the actors on Ray Data."""
        return self.map_all({name: (task, samples)})[name]

    def map_all(self, jobs: Jobs) -> dict[str, Stage]:
        """Several such stages through one pool of actors, which starts and loads its model once."""
        stages = {name: self.stage_of(name, *job) for name, job in jobs.items()}
        size, work = self.config.cluster.shard_size, {}
        for name, (task, samples) in jobs.items():
            folder = stages[name].folder
            if not stages[name].done and (shards := unfinished(samples, size, folder)):
                work[name] = task, folder, shards
        seconds = dict.fromkeys(jobs, 0.0)
        if work:
            total = sum(len(jobs[name][1]) for name in work)
            left = sum(len(shard) for *_, shards in work.values() for shard in shards.values())
            title, started = next(iter(work)) + ", …" * (len(work) > 1), time.perf_counter()
            with self.meter.showing(title, total, "images", total - left):
                shares = pool.write_shards(work, self.crew, self.meter)
            scale = (time.perf_counter() - started) / sum(shares.values())
            seconds |= {name: scale * share for name, share in shares.items()}
        for name, (task, samples) in jobs.items():
            if (stage := stages[name]).done and name not in work:
                say(f"{name:<16}: already done")
            else:
                summary = _summarize(read_receipts(stage.folder), len(samples))
                stage.finish(summary | {"settings": task.causes()}, seconds[name])
            self.run.adopt(stage)
        return stages

    def stage_of(self, name: str, task: Task, samples: Sequence[Sample]) -> Stage:
        size = self.config.cluster.shard_size
        return self.run.stage(name, (task.causes(), describe(samples), size))

    def fit(
        self,
        name: str,
        learner: Callable[..., Learner[Any]],
        causes: object,
        crew: Crew | None = None,
    ) -> Stage:
        """Trains `learner(device=...)` on Ray Train."""

        def work(folder: Place) -> dict[str, Any]:
            with self.meter.showing(name, PERCENT, "%"):
                return train(learner, self.config.device, folder, crew or self.crew, self.meter)

        return self.once(name, (causes, self.config.seed), work)


def _summarize(receipts: list[Receipt], samples: int) -> dict[str, Any]:
    skipped = {key: why for receipt in receipts for key, why in receipt.skipped.items()}
    for why in skipped.values():
        say(f"skipped: {why}")
    require_few_skipped(skipped, samples, "cannot be read")
    return {
        "images": samples - len(skipped),
        "skipped": skipped,
        "shards": {receipt.file: receipt.rows for receipt in receipts},
        "notes": [receipt.notes for receipt in receipts],
    }
