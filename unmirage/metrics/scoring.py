"""The command line of `unmirage score`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from unmirage.metrics.options import BenchmarkName, Options


@dataclass(frozen=True)
class Scoring:
    benchmark: Positional[BenchmarkName]
    """Which benchmark the answers are for."""
    answers: Positional[Path]
    """JSON or JSON Lines, with an id and an answer or caption in each row."""
    truth: Path
    """The benchmark's labels: a file or a folder, as listed in docs/benchmarks.md."""
    base: Path | None = None
    """CHAIR: the unmodified model's captions of the same images, for a paired comparison."""
    json: bool = False
    """Print one JSON object in place of the table."""
    options: Annotated[Options, arg(name="")] = field(default_factory=Options)
