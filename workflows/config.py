"""The one config of every stage, read from flags and YAML. Importing this loads no model."""

import argparse
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import tyro
import yaml
from pydantic import TypeAdapter, ValidationError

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


@dataclass(frozen=True)
class Command(ModelSettings):
    config: Path | None = None
    """A YAML file with these same settings. Flags override it."""

    @property
    def vlm(self) -> ModelSettings:
        return ModelSettings(**{f.name: getattr(self, f.name) for f in fields(ModelSettings)})


@dataclass(frozen=True)
class Config(Command):
    data: Path | None = None
    """A COCO root, or a folder of images for the stages that need no labels. Required."""
    out: str | None = None
    """The run's folder or URI. An earlier run there is continued, with its model. Required."""
    sharegpt4v: Path | None = None
    """ShareGPT4V records to add to the recording."""
    sharegpt4v_images: Path | None = None
    """The folder that their image paths start from. By default the one that holds the records."""
    vocabulary: Path | None = None
    """CHAIR's word table. By default synonyms.txt in the COCO root, or else the built-in one."""
    methods: tuple[str, ...] = ()
    """To evaluate beside the base model and the tuned method, such as vcd or deco:alpha=0.3."""
    rewards: tuple[Literal["residual", "clip"], ...] = ("residual", "clip")
    """Those to train: ours, and PSRD's own."""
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
    methods: tuple[str, ...] = ("psrd",)
    """To evaluate beside the base model and the tuned method."""
    max_new_tokens: int = 64
    """The longest caption."""
    record: RecordSettings = field(default_factory=lambda: RecordSettings(layers=(8, 22)))
    sae: SaeSettings = field(default_factory=lambda: SaeSettings(2, epochs=20, batch_size=256))
    elicit: ElicitSettings = field(default_factory=lambda: ElicitSettings(max_new_tokens=48))
    search: SearchSettings = field(default_factory=lambda: SearchSettings(trials=3))


@dataclass(frozen=True)
class CaptionConfig(Command):
    images: Annotated[tuple[Path, ...], tyro.conf.Positional] = ()
    """Image files, and folders of them."""
    run: str | None = None
    """A finished run, whose model, prompt and tuned method are used. By default a preset."""
    method: str | None = None
    """base is the unmodified model, and tuned the default. See docs/methods.md."""
    out: Path | None = None
    """A JSON Lines file. By default the rows are printed."""
    phases: bool = False
    """Add each phase of a guarded caption, with its score and what was rejected."""


@dataclass(frozen=True)
class CheckConfig(Command):
    captions: Annotated[Path | None, tyro.conf.Positional] = None
    """JSON or JSON Lines, with an image and a caption in each row."""
    images: Path = Path()
    """The folder where the rows' images are."""
    run: str | None = None
    """A finished run, whose model and reward are used."""
    reward: RewardName | None = None
    """By default residual, or with no run and no preset ask, which needs no training."""
    tau: float | None = None
    """A phase passes with a reward above this. By default as calibrated on self-labels."""
    out: Path | None = None
    """A JSON Lines file. By default the rows are printed."""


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


def parse(kind: type[C], argv: Sequence[str], name: str, description: str) -> C:
    """Flags override the YAML file, which overrides the defaults of the benchmark and the run."""
    run_flag = "run" if kind in (CaptionConfig, CheckConfig) else "out"
    early = argparse.ArgumentParser(prog=name, add_help=False, allow_abbrev=False)
    early.add_argument("--config", type=Path)
    early.add_argument(f"--{run_flag}", dest="run")
    early.add_argument("--benchmark")
    known, _ = early.parse_known_args(argv)

    values = _read_yaml(known.config) if known.config else {}
    benchmark: Any = known.benchmark or values.get("benchmark")
    if benchmark in get_args(BenchmarkName):
        from unmirage.metrics.benchmark import benchmark_class

        values.setdefault("max_new_tokens", benchmark_class(benchmark).max_new_tokens)
    location = known.run or values.get(run_flag)
    if location and (run := Run(Place.at(location))).exists():
        values = asdict(run.settings) | values
    try:
        default = TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UnmirageError(f"{known.config}: {key}: {first['msg'].lower()}") from error
    return tyro.cli(kind, args=argv, default=default, prog=name, description=description)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(read_text(path)) or {}
    except yaml.YAMLError as error:
        raise UnmirageError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UnmirageError(f"{path} should map the names of settings to their values")
    return values
