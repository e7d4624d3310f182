"""What the workflow scripts are written in: checked inputs, and stages that run only once."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from unmirage import provenance
from unmirage.actors import pool
from unmirage.actors.cluster import Crew, connect
from unmirage.actors.meter import Meter
from unmirage.actors.train import PERCENT, train
from unmirage.claim import claim
from unmirage.datasets.builtin import write_sample
from unmirage.datasets.splits import Splits, describe, load_splits, require_few_skipped
from unmirage.errors import UnmirageError
from unmirage.families import family_of
from unmirage.images import image_key
from unmirage.metrics.vocabulary import Vocabulary, vocabulary_for
from unmirage.progress import say
from unmirage.records import some_of
from unmirage.run import Run, Stage
from unmirage.samples import Sample
from unmirage.settings import ModelSettings
from unmirage.storage import Place
from unmirage.training import Learner
from unmirage.weights import Checkpoint
from unmirage.workflows.config import Config

TRAINING = ("residuals", "streamed", "probe", "labels", "objects", "vti-evidence")
"""The stages that read training images."""

Jobs = dict[str, tuple[pool.Task, Sequence[Sample]]]
"""A task and its samples, by the name of their stage."""


class Pipeline(ExitStack):
    """Ray starts with the first stage that has work to do, and stops with the `with` block."""

    def __init__(self, config: Config, learning: bool = True) -> None:
        """Without `learning`, the run keeps the settings that it was tuned with."""
        super().__init__()
        if config.data is None and config.out is None:
            say("With no --data and no --out, this works on the built-in sample")
            write_sample(sample := Path(lasting("runs/sample-images").uri))
            config = replace(config, data=str(sample), out="runs/sample")
        if config.data is None or config.out is None:
            raise UnmirageError("give the images as --data DIR and the run's folder as --out RUN")
        if urlsplit(str(config.data)).password:  # receipts list the images by their URIs
            raise UnmirageError("give the store's keys in the environment, and not in --data")
        self.config, self.data = config, Place.at(config.data)
        if not self.data.exists() or self.data.is_file():
            raise UnmirageError(f"--data {config.data} is not a folder")
        self.run = Run(lasting(config.out))

        checkpoint = Checkpoint(config.model)
        family_of(checkpoint)
        self.depth, self.width = (
            (text := checkpoint.text_config).num_hidden_layers,
            text.hidden_size,
        )
        self.layers = config.record.layers_for(self.depth)
        self.model = replace(config.vlm, model=checkpoint.pinned)
        self._own_settings = self.model if learning else None
        self._checkpoint = checkpoint
        if learning:
            for split in self.splits.train, self.splits.tune, self.splits.test:
                describe(split)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._claim = stack.enter_context(claim(self.run.folder))
            checkpoint, run = self._checkpoint, self.run
            recorded = run.settings if run.exists() else ModelSettings(checkpoint.pinned)
            run.begin(self._own_settings or recorded, checkpoint.fingerprint, checkpoint.name)
            provenance.note(run, self.config.typed, self.config)
            self.push(stack.pop_all())
        return self

    @cached_property
    def splits(self) -> Splits:
        return load_splits(self.data, self.config.images, self.config.seed)

    @property
    def held_out_splits(self) -> Splits:
        if not (self.splits.tune and self.splits.test):
            raise UnmirageError(
                f"{self.data} has too few images to keep some for tuning and testing"
            )
        return self.splits

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if not self.splits.labelled:
            raise UnmirageError(f"CHAIR needs labels, and {self.data} has none: give a COCO root")
        return vocabulary_for(self.data, self.held_out_splits.categories, self.config.vocabulary)

    @property
    def data_on_disk(self) -> Path:
        if self.data.remote:
            raise UnmirageError(f"a benchmark's images must be on a mounted disk, not {self.data}")
        return Path(self.data.uri)

    @cached_property
    def crew(self) -> Crew:
        config = self.config
        return self.enter_context(connect(config.cluster, config.device, (self._claim, self.data)))

    @cached_property
    def meter(self) -> Meter:
        assert self.crew
        return Meter.start()

    def unseen(
        self, samples: Sequence[Sample], by: Collection[str], leave_out: bool = False
    ) -> list[Sample]:
        """Refuses, or leaves out, the images that the stages `by` have learnt from."""
        stages = (stage for name, stage in self.run.stages().items() if name in by)
        seen = {
            key for s in stages for receipt in pool.read_receipts(s.folder) for key in receipt.ids
        }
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
        self.once(name, ids, partial(pool.write_bare_receipt, ids))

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

    def map(self, name: str, task: pool.Task, samples: Sequence[Sample]) -> Stage:
        """Streams `samples` through the actors on Ray Data."""
        return self.map_all({name: (task, samples)})[name]

    def map_all(self, jobs: Jobs) -> dict[str, Stage]:
        """Several such stages through one pool of actors, which starts and loads its model once."""
        stages = {name: self.stage_of(name, *job) for name, job in jobs.items()}
        size, work = self.config.cluster.shard_size, {}
        for name, (task, samples) in jobs.items():
            folder = stages[name].folder
            if not stages[name].done and (shards := pool.unfinished(samples, size, folder)):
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
                summary = _summarize(pool.read_receipts(stage.folder), len(samples))
                stage.finish(summary | {"settings": task.causes()}, seconds[name])
            self.run.adopt(stage)
        return stages

    def stage_of(self, name: str, task: pool.Task, samples: Sequence[Sample]) -> Stage:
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


def lasting(out: str) -> Place:
    """Refuses a folder in the temporary directory that `ray job submit` runs a job in."""
    if "runtime_resources" in (folder := Place.at(out)).uri.split("/"):
        raise UnmirageError(f"--out {out} would vanish with the job: give a full path")
    return folder


def _summarize(receipts: list[pool.Receipt], samples: int) -> dict[str, Any]:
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
