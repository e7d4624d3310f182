"""The one config of every stage, read from flags and YAML. Importing this loads no model."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import tyro
import yaml

from unmirage.errors import UnmirageError
from unmirage.metrics.options import BenchmarkName, Options
from unmirage.records import read_text
from unmirage.run import Run
from unmirage.settings import (
    AnalysisSettings,
    ClusterSettings,
    ElicitSettings,
    HeadSettings,
    ModelSettings,
    ProbeSettings,
    RecordSettings,
    RewardName,
    RewardSettings,
    SaeSettings,
    SearchSettings,
    SplitSettings,
    VtiSettings,
)
from unmirage.storage import Place
from unmirage.validation import validated


@dataclass(frozen=True)
class Command(ModelSettings):
    config: Path | None = None
    """A YAML file with these same settings. Flags override it."""
    typed: Annotated[tuple[str, ...], tyro.conf.Suppress] = ()
    """The command's own words, for the record."""

    @property
    def vlm(self) -> ModelSettings:
        return ModelSettings(**{f.name: getattr(self, f.name) for f in fields(ModelSettings)})


@dataclass(frozen=True)
class Config(Command):
    data: str | None = None
    """A COCO root, or a folder of images without labels, as a path or a URI."""
    out: str | None = None
    """The run's folder or URI. An earlier run there is continued, with its model."""
    sharegpt4v: str | None = None
    """ShareGPT4V records to add to the recording."""
    sharegpt4v_images: str | None = None
    """The folder that their image paths start from. By default the one that holds the records."""
    sharegpt4v_sources: tuple[str, ...] = ()
    """Only the records from these folders, such as coco and sam. By default all that are there."""
    judge: str | None = None
    """For images without labels: a second model that sets τ and scores. By default --model."""
    vocabulary: Path | None = None
    """CHAIR's word table. By default synonyms.txt in the COCO root, or else the built-in one."""
    methods: tuple[str, ...] = ()
    """To evaluate beside the base model and the tuned method, such as vcd or deco:alpha=0.3."""
    rewards: tuple[Literal["residual", "clip"], ...] = ()
    """Those to train: ours, and PSRD's own. By default both, but in `run` those that it uses."""
    seed: int = 0
    """Of the splits, the training and the search."""
    images: SplitSettings = field(default_factory=SplitSettings)
    record: RecordSettings = field(default_factory=RecordSettings)
    sae: SaeSettings = field(default_factory=SaeSettings)
    probe: ProbeSettings = field(default_factory=ProbeSettings)
    elicit: ElicitSettings = field(default_factory=ElicitSettings)
    reward: RewardSettings = field(default_factory=RewardSettings)
    head: HeadSettings = field(default_factory=HeadSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    vti: VtiSettings = field(default_factory=VtiSettings)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)


@dataclass(frozen=True)
class EvalConfig(Options, Config):
    benchmark: BenchmarkName | None = None
    """In place of CHAIR on the test split. --data is then the folder of its images."""
    truth: Path | None = None
    """The benchmark's labels, as for `unmirage score`."""


@dataclass(frozen=True)
class DemoConfig(Config):
    """Every stage, at the size of the built-in sample."""

    out: str | None = "runs/demo"
    """The run's folder."""
    methods: tuple[str, ...] = ("guard",)
    """To evaluate beside the base model and the tuned method."""
    max_new_tokens: int = 64
    """The longest caption."""
    record: RecordSettings = field(default_factory=lambda: RecordSettings(layers=(8, 22)))
    sae: SaeSettings = field(default_factory=lambda: SaeSettings(2, epochs=20, batch_size=256))
    rewards: tuple[Literal["residual", "clip"], ...] = ("residual", "clip")
    """Those to train: ours, and PSRD's own."""
    elicit: ElicitSettings = field(default_factory=lambda: ElicitSettings(max_new_tokens=48))
    search: SearchSettings = field(default_factory=lambda: SearchSettings(trials=3))


@dataclass(frozen=True)
class RowsConfig(Command):
    run: str | None = None
    """A finished run or a pack, whose model, prompt and method are used. By default a preset."""
    out: str | None = None
    """A JSON Lines file, or with --ray a folder or URI. By default the rows are printed."""
    ray: bool = False
    """Run as a job on every GPU, into a Parquet set. Given again, it does only what is new."""
    limit: int | None = None
    """Do only this many. With --ray, say how long the rest would take."""
    image_column: str = "image"
    """Parquet: the column with each image's path or bytes."""
    id_column: str | None = None
    """Parquet: the column that tells rows apart. By default id, or else the image's path."""
    cluster: ClusterSettings = field(default_factory=ClusterSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("limit")


@dataclass(frozen=True)
class CaptionConfig(RowsConfig):
    images: Annotated[tuple[str, ...], tyro.conf.Positional] = ()
    """Image files and folders of them, or with --ray one folder or Parquet set."""
    method: str | None = None
    """base is the unmodified model, and tuned the default. See docs/methods.md."""
    phases: bool = False
    """Add each phase of a guarded caption, with its score and what was rejected."""
    prompt_column: str = "prompt"
    """Parquet: the column with a row's own prompt, if there is one."""
    image_root: str | None = None
    """Parquet: where relative image paths start. By default the set's folder."""


@dataclass(frozen=True)
class CheckConfig(RowsConfig):
    captions: Annotated[str | None, tyro.conf.Positional] = None
    """JSON or JSON Lines, or with --ray a Parquet set, with an image and a caption in each row."""
    images: str | None = None
    """The folder where the rows' images are. By default this one, or the Parquet set's."""
    reward: RewardName | None = None
    """By default residual, or with no run and no preset ask, which needs no training."""
    tau: float | None = None
    """A phase passes with a reward above this. By default as calibrated on self-labels."""


@dataclass(frozen=True)
class AnalyzeConfig(Config):
    analysis: AnalysisSettings = field(default_factory=AnalysisSettings)


CONFIGS: dict[str, type[Command]] = {
    "analyze": AnalyzeConfig,
    "check": CheckConfig,
    "caption": CaptionConfig,
    "demo": DemoConfig,
    "eval": EvalConfig,
}
"""The commands that take something other than Config."""

C = TypeVar("C", bound=Command)


def parse(
    kind: type[C],
    argv: Sequence[str],
    name: str,
    description: str,
    given: dict[str, Any] | None = None,
) -> C:
    """Flags override the YAML file, then `given`, then the benchmark's and the run's own."""
    run_flag = "run" if issubclass(kind, RowsConfig) else "out"
    of_stages = run_flag == "out" and kind is not DemoConfig and given is None
    early = argparse.ArgumentParser(prog=name, add_help=False, allow_abbrev=False)
    standing = os.environ.get("UNMIRAGE_CONFIG") if of_stages else None
    early.add_argument("--config", type=Path, default=standing or None)
    early.add_argument(f"--{run_flag}", dest="run")
    early.add_argument("--benchmark")
    known, _ = early.parse_known_args(argv)

    values = (given or {}) | (read_yaml(known.config) if known.config else {})
    benchmark: Any = known.benchmark or values.get("benchmark")
    if benchmark in get_args(BenchmarkName):
        from unmirage.metrics.benchmark import benchmark_class

        values.setdefault("max_new_tokens", benchmark_class(benchmark).max_new_tokens)
    location = known.run or values.get(run_flag)
    if location and (run := Run(Place.at(location))).exists():
        values = asdict(run.settings) | values
    default = validated(kind, values, known.config or name) if values else kind()
    default = replace(default, typed=(*name.split(), *argv))
    return tyro.cli(kind, args=argv, default=default, prog=name, description=description)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise UnmirageError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UnmirageError(f"{path} should map the names of settings to their values")
    return values
