"""What the workflow scripts are written in: checked inputs, and stages that run only once."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from unmirage.actors import pool
from unmirage.actors.cluster import Crew, connect
from unmirage.actors.meter import Meter
from unmirage.actors.train import PERCENT, train
from unmirage.datasets.splits import describe, load_splits
from unmirage.errors import UnmirageError
from unmirage.families import family_of
from unmirage.metrics.vocabulary import Vocabulary, vocabulary_for
from unmirage.run import Run, Stage
from unmirage.samples import Sample
from unmirage.storage import Place
from unmirage.training import Learner
from unmirage.weights import Checkpoint
from unmirage.workflows.config import Config

MAX_SKIPPED_SHARE = 0.05


class Pipeline(ExitStack):
    """Ray starts with the first stage that has work to do, and stops with the `with` block."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        if config.data is None or config.out is None:
            raise UnmirageError("give the images as --data DIR and the run's folder as --out RUN")
        self.config, self.data = config, config.data
        self.run = Run(Place.at(config.out))
        if "runtime_resources" in Path(self.run.folder.uri).parts:
            raise UnmirageError(
                f"--out {config.out} would vanish with the job: give an absolute path"
            )
        self.splits = load_splits(config.data, config.images, config.seed)
        describe([*self.splits.train, *self.splits.tune, *self.splits.test])

        checkpoint = Checkpoint(config.model)
        family_of(checkpoint)
        self.layers = config.record.layers_for(checkpoint.text_config.num_hidden_layers)
        self.model = replace(config.vlm, model=checkpoint.pinned)
        self.run.begin(self.model, checkpoint.fingerprint)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if not (self.splits.tune and self.splits.test):
            raise UnmirageError(
                f"CHAIR needs labelled images to tune and test on, and {self.data} has none: "
                "give a COCO root, or use only sae-train and reward-train"
            )
        return vocabulary_for(self.data, self.splits.categories, self.config.vocabulary)

    @cached_property
    def crew(self) -> Crew:
        return self.enter_context(connect(self.config.cluster, self.config.device))

    @cached_property
    def meter(self) -> Meter:
        assert self.crew
        return Meter.start()

    def once(self, name: str, causes: object, work: Callable[[Place], dict[str, Any]]) -> Stage:
        """`work` fills the stage's folder and returns its summary, unless that is done already."""
        stage = self.run.stage(name, causes)
        if stage.done:
            say(f"{name:<16}: already done")
        else:
            started = time.perf_counter()
            stage.finish(work(stage.folder), time.perf_counter() - started)
        self.run.adopt(stage)
        return stage

    def map(self, name: str, task: pool.Task, samples: Sequence[Sample]) -> Stage:
        """Streams `samples` through the actors on Ray Data."""
        size = self.config.cluster.shard_size

        def work(folder: Place) -> dict[str, Any]:
            if shards := pool.unfinished(samples, size, folder):
                done = len(samples) - sum(map(len, shards.values()))
                with self.meter.showing(name, len(samples), "images", done):
                    pool.write_shards(task, shards, folder, self.crew, self.meter)
            return _summarize(pool.read_receipts(folder), len(samples))

        return self.once(name, (task.causes(), describe(samples), size), work)

    def fit(self, name: str, learner: Callable[..., Learner[Any]], causes: object) -> Stage:
        """Trains `learner(device=...)` on Ray Train."""

        def work(folder: Place) -> dict[str, Any]:
            with self.meter.showing(name, PERCENT, "%"):
                return train(learner, self.config.device, folder, self.crew, self.meter)

        return self.once(name, (causes, self.config.seed), work)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _summarize(receipts: list[pool.Receipt], samples: int) -> dict[str, Any]:
    skipped = {key: why for receipt in receipts for key, why in receipt.skipped.items()}
    for why in skipped.values():
        say(f"skipped: {why}")
    if len(skipped) > max(1, MAX_SKIPPED_SHARE * samples):
        raise UnmirageError(
            f"{len(skipped)} of {samples} images cannot be read: mend or remove them"
        )
    return {
        "images": samples - len(skipped),
        "skipped": skipped,
        "shards": {receipt.file: receipt.rows for receipt in receipts},
        "notes": [receipt.notes for receipt in receipts],
    }
