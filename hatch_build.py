"""Refuses to build a wheel that would silently lack four of its packages."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RequireLinks(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name in ("actors", "datasets", "tune", "workflows"):
            if not Path(self.root, "unmirage", name).is_dir():
                raise RuntimeError(
                    f"unmirage/{name} is a link that was checked out as a plain file. "
                    "Clone again with `git clone -c core.symlinks=true`."
                )
