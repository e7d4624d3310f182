"""Training curves, as JSON and as an event file for TensorBoard."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from unmirage.errors import DamagedError
from unmirage.storage import Place

CURVES = "curves.json"
_POINTS = 500


class Curves:
    """Each curve is a list of [step, value]. They carry on from those that `folder` holds."""

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self.points: dict[str, list[list[float]]] = {}
        with suppress(FileNotFoundError, DamagedError):
            self.points = (folder / CURVES).read_json()

    def add(self, step: int, steps: int, values: Mapping[str, Tensor]) -> None:
        if step % (1 + steps // _POINTS) == 0:
            for name, value in values.items():
                curve = self.points.setdefault(name, [])
                while curve and curve[-1][0] >= step:  # from an attempt that is being redone
                    curve.pop()
                curve.append([step, value.item()])

    def save(self) -> None:
        from tensorboardX import SummaryWriter

        (self.folder / CURVES).write_json(self.points)
        points = sorted((s, name, v) for name, curve in self.points.items() for s, v in curve)
        with tempfile.TemporaryDirectory() as scratch:
            with SummaryWriter(scratch) as writer:
                for step, name, value in points:
                    writer.add_scalar(name.replace(" ", "_"), value, step)
            (events,) = Path(scratch).iterdir()
            (self.folder / "curves.tfevents").write(events.read_bytes())
