#!/usr/bin/env python
"""Score a file of answers, written by any program, on one benchmark."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import tyro

from unmirage.errors import UnmirageError
from unmirage.metrics.scoring import Scoring
from unmirage.workflows.cli import script


def score(config: Scoring) -> dict[str, Any]:
    # Imported here, so that --help does not wait for numpy.
    from unmirage.metrics.benchmark import load
    from unmirage.metrics.captioning import Chair

    benchmark = load(config.benchmark, config.truth, config.options)
    answers = benchmark.read_answers(config.answers)
    if config.base is None:
        return asdict(benchmark.score(answers))
    if not isinstance(benchmark, Chair):
        raise UnmirageError("--base compares captions, so it goes with `score chair` only")
    comparison = benchmark.compare(answers, benchmark.read_answers(config.base))
    return asdict(benchmark.score(answers)) | asdict(comparison)


def lines(scores: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, scores), default=0)
    for name, value in scores.items():
        match value:
            case {"low": low, "high": high}:
                yield f"{indent}{name:{width}}  {low:+.2f} to {high:+.2f}"
            case dict():
                yield from [indent + name, *lines(value, indent + "  ")] if value else []
            case float():  # a small p-value must not read as zero
                yield f"{indent}{name:{width}}  {value:{'.2g' if 0 < value < 0.1 else '.2f'}}"
            case _:
                yield f"{indent}{name:{width}}  {value}"


def main(argv: Sequence[str]) -> None:
    config = tyro.cli(
        Scoring,
        args=argv,
        prog="unmirage score",
        description=__doc__,
        config=(tyro.conf.FlagCreatePairsOff,),
    )
    scores = score(config)
    print(json.dumps(scores) if config.json else "\n".join(lines(scores)))


if __name__ == "__main__":
    script("score")
