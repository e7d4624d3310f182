"""Cuts a run down to a small folder that holds all that decoding needs."""

from collections.abc import Sequence

import tyro

from unmirage.run import Run
from unmirage.storage import Place


def write_pack(run: str, out: str, method: str = "tuned") -> None:
    """Cuts a run down to a small folder that --run takes, on any machine.

    Args:
        run: A run that has what the method needs.
        out: A new folder.
        method: What becomes the pack's tuned method.
    """
    from unmirage.methods.names import recipe_named
    from unmirage.methods.packs import pack

    source = Run.open(run)
    print(pack(source, recipe_named(method, source), Place.at(out)).folder)


def main(argv: Sequence[str]) -> None:
    tyro.cli(write_pack, args=argv, prog="unmirage pack")
