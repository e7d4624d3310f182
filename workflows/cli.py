"""The `unmirage` command. A subcommand's module is imported only once its flags are parsed."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from unmirage.errors import UnmirageError

COMMANDS = {
    "run": "every stage, from images to a tuned and tested decoder",
    "sae-train": "record residuals, fit an SAE for each layer and rank its features",
    "reward-train": "have the model label what it wrote, and fit the rewards to that",
    "tune": "search layer, feature, α and τ against CHAIR on the tune split",
    "eval": "score methods beside the base model, on the test split or on a benchmark",
    "analyze": "both papers' analyses of a run, as figures, on the tune split",
    "caption": "caption images, here or as a job on a cluster",
    "check": "find the doubtful phases in anyone's captions",
    "pack": "cut a run down to a small folder that holds all that decoding needs",
    "export": "write a run's SAEs in SAELens's format",
    "score": "score saved answers against a benchmark, without a model",
    "report": "write a run's report.html, and its tables as Markdown and CSV",
    "reproduce": "run a paper's table, and print its figures beside the measured ones",
    "fetch": "get COCO, the benchmarks' files, ShareGPT4V's records and the published SAEs",
    "doctor": "report devices, precision, disk, cluster and models",
    "demo": "every stage on a small built-in sample",
}


def main(argv: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # or Python spends its last seconds on torch's objects
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="unmirage",
        description="Stop vision-language models from describing what is not in the picture.",
    )
    subcommands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subcommands.add_parser(name, help=summary)
    try:
        _dispatch(parser.parse_args(argv[:1]).command, argv[1:])
    except UnmirageError as error:
        sys.exit(f"unmirage: {error}")
    except KeyboardInterrupt:
        print("unmirage: interrupted", file=sys.stderr)
        sys.exit(130)


def script(command: str) -> None:
    """Makes a workflow script the same thing as its subcommand."""
    main([command, *sys.argv[1:]])


def _dispatch(command: str, argv: Sequence[str]) -> None:
    module = f"unmirage.workflows.{command.replace('-', '_')}"
    if command in ("score", "export", "pack", "report", "reproduce", "fetch", "doctor"):
        import_module(module).main(argv)
        return
    from unmirage.workflows.config import CONFIGS, Config, parse

    config = parse(CONFIGS.get(command, Config), argv, f"unmirage {command}", COMMANDS[command])
    import_module(module).main(config)
