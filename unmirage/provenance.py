"""The commands that made a run, with the settings and versions that they ran under."""

import json
import platform
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from unmirage.errors import DamagedError
from unmirage.run import Run

_FILE = "commands.json"
_SECRET = re.compile(
    r"(?<=://)[^/@\s]*:[^/@\s]*@|(?<=[?&])[\w-]*(sig|token|key|secret)[\w-]*=[^&\s\"'\\]*",
    re.IGNORECASE,
)
"""A URI's password, and a signature in its query. Reports are passed around."""


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in "unmirage", "torch", "transformers", "ray":
        with suppress(PackageNotFoundError):  # a job's working directory is not installed
            found[name] = version(name)
    return found


def note(run: Run, words: Sequence[str], settings: Any) -> None:
    """A command that is given again replaces its earlier entry."""
    entry = {"command": shlex.join(words), "settings": asdict(settings), "versions": versions()}
    entry = json.loads(_SECRET.sub("", json.dumps(entry, default=str)))
    others = [old for old in commands(run) if old["command"] != entry["command"]]
    (run.folder / _FILE).write_json([*others, entry])


def commands(run: Run) -> list[dict[str, Any]]:
    with suppress(FileNotFoundError, DamagedError):
        return (run.folder / _FILE).read_json()
    return []
