"""What the workflow scripts are written in: checked inputs, and a run that they have claimed."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from unmirage import provenance
from unmirage.actors.tasks import Respond
from unmirage.claim import claim
from unmirage.datasets.builtin import write_sample
from unmirage.datasets.splits import Splits, describe, load_splits
from unmirage.errors import UnmirageError
from unmirage.families import family_of
from unmirage.metrics.vocabulary import Vocabulary, vocabulary_for
from unmirage.progress import say
from unmirage.run import Run, Stage
from unmirage.samples import Sample
from unmirage.settings import ModelSettings
from unmirage.storage import Place
from unmirage.weights import Checkpoint
from unmirage.workflows.config import Config
from unmirage.workflows.stages import Stages

TRAINING = ("residuals", "streamed", "probe", "labels", "objects", "vti-evidence")
"""The stages that read training images."""


class Pipeline(Stages):
    def __init__(self, config: Config, learning: bool = True) -> None:
        """Without `learning`, the run keeps the settings that it was tuned with."""
        if config.data is None and config.out is None:
            say("With no --data and no --out, this works on the built-in sample")
            write_sample(sample := Path(lasting("runs/sample-images").uri))
            config = replace(config, data=str(sample), out="runs/sample")
        if config.data is None or config.out is None:
            raise UnmirageError("give the images as --data DIR and the run's folder as --out RUN")
        if urlsplit(str(config.data)).password:  # receipts list the images by their URIs
            raise UnmirageError("give the store's keys in the environment, and not in --data")
        self.data = Place.at(config.data)
        if not self.data.exists() or self.data.is_file():
            raise UnmirageError(f"--data {config.data} is not a folder")
        super().__init__(Run(lasting(config.out)), config)

        checkpoint = Checkpoint(config.model)
        family_of(checkpoint)
        self.depth: int = checkpoint.text_config.num_hidden_layers
        self.width: int = checkpoint.text_config.hidden_size
        self.layers = config.record.layers_for(self.depth)
        self.model = replace(config.vlm, model=checkpoint.pinned)
        self._own_settings = self.model if learning else None
        self._checkpoint = checkpoint
        if learning:
            for split in self.splits.train, self.splits.tune, self.splits.test:
                describe(split)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.shared += stack.enter_context(claim(self.run.folder)), self.data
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
    def tune_images(self) -> list[Sample]:
        return self.unseen(self.splits.tune, TRAINING)

    @cached_property
    def tune_base(self) -> Stage:
        """The base model's captions of the tune images."""
        return self.map("tune-base", Respond(self.model, {}), self.tune_images)


def lasting(out: str) -> Place:
    """Refuses a folder in the temporary directory that `ray job submit` runs a job in."""
    if "runtime_resources" in (folder := Place.at(out)).uri.split("/"):
        raise UnmirageError(f"--out {out} would vanish with the job: give a full path")
    return folder
