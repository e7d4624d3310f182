"""Writes a run's SAEs in SAELens's format."""

from collections.abc import Sequence

import tyro

from unmirage.run import Run
from unmirage.storage import Place


def export(run: str, out: str) -> None:
    """Writes a run's SAEs in SAELens's format.

    Args:
        run: A run with trained SAEs.
        out: The folder to hold a layer-L folder for each.
    """
    from unmirage.sae.exchange import export_saelens
    from unmirage.sae.model import Sae, sae_file

    source = Run.open(run)
    stage = source.finished("sae")
    for layer in map(int, stage.summary["layers"]):
        sae, folder = Sae.load(sae_file(stage.folder, layer)), Place.at(out) / f"layer-{layer}"
        export_saelens(sae, layer, source.settings.model, source.weights, folder)
        print(folder)


def main(argv: Sequence[str]) -> None:
    tyro.cli(export, args=argv, prog="unmirage export")
