#!/usr/bin/env python
"""Runs a paper's table with its own settings, and prints its figures beside the measured ones."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from unmirage.errors import UnmirageError
from unmirage.settings import Settings
from unmirage.validation import validated
from unmirage.workflows.cli import script
from unmirage.workflows.config import EvalConfig, parse, read_yaml

_PATHS = "data", "truth", "image_list", "sharegpt4v"
"""The settings that a table gives relative to --data."""


@dataclass(frozen=True)
class Part(Settings):
    """One benchmark's columns."""

    settings: dict[str, Any]
    scores: tuple[str, ...]
    published: dict[str, tuple[float, ...]]
    """Those scores, by the method's name."""


@dataclass(frozen=True)
class Paper(Settings):
    source: str
    settings: dict[str, Any]
    parts: dict[str, Part]
    training: dict[Literal["sae-train", "reward-train"], dict[str, Any]] = field(
        default_factory=dict
    )


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="unmirage reproduce",
        description=__doc__,
        epilog="Other flags are those of `unmirage eval`, and hold for every part.",
        allow_abbrev=False,
    )
    parser.add_argument("table", type=Path, help="a file of configs/papers/")
    parser.add_argument("--data", type=Path, required=True, help="what `unmirage fetch` filled")
    parser.add_argument("--only", nargs="+", metavar="PART", help="by default all")
    known, flags = parser.parse_known_args(argv)
    paper = validated(Paper, read_yaml(known.table), known.table)
    if unknown := set(known.only or ()) - paper.parts.keys():
        raise UnmirageError(f"--only {min(unknown)}: the parts are {', '.join(paper.parts)}")

    def config(settings: dict[str, Any]) -> EvalConfig:
        values = paper.settings | settings
        values |= {key: str(known.data / values[key]) for key in _PATHS if key in values}
        parsed = parse(EvalConfig, flags, parser.prog, "", values)
        return replace(parsed, typed=("unmirage", "reproduce", *argv))

    parts = {name: paper.parts[name] for name in known.only or paper.parts}
    configs = {n: config(p.settings | {"methods": list(p.published)}) for n, p in parts.items()}
    run_table(paper, {name: config(values) for name, values in paper.training.items()}, configs)


def run_table(
    paper: Paper, training: dict[Any, EvalConfig], configs: dict[str, EvalConfig]
) -> None:
    from unmirage.report.tables import beside_published
    from unmirage.workflows.eval import evaluate_benchmark, load_benchmark
    from unmirage.workflows.pipeline import Pipeline
    from unmirage.workflows.summary import print_table

    for config in configs.values():  # so that a missing file or judge shows before hours of work
        load_benchmark(config, Path(config.data or ""))
    for command, config in training.items():
        import_module(f"unmirage.workflows.{command.replace('-', '_')}").main(config)
    for name, config in configs.items():
        with Pipeline(config, learning=False) as pipeline:
            measured = evaluate_benchmark(pipeline, config)
        print(f"{name}: measured, and as published in {paper.source}")
        print_table(
            beside_published(measured, paper.parts[name].scores, paper.parts[name].published)
        )
    print(f"The results are in {pipeline.run.folder}")


if __name__ == "__main__":
    script("reproduce")
