"""The report's pictures, from what a run has stored."""

import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from unmirage.analysis import figures
from unmirage.curves import CURVES
from unmirage.metrics.statistics import grouped
from unmirage.run import Run

_TRAINED = {"sae": "SAE", "head": "Residual reward", "reward": "CLIP reward"}
_ANALYSES = {
    "features.png": "The images on which SAVE's two features are most active",
    "activations.png": "Each feature's activation on right and wrong answers",
    "chair-by-layer.png": "Steering at each layer",
    "inside.png": "A false object's token and attention on the image, with and without steering",
    "false-by-phase.png": "False objects by the phase's place in the caption",
    "false-by-position.png": "False objects by their place in the phase",
    "rewards.png": "Each reward's scores for true and false phases",
    "reward-by-alpha.png": "The worst phase's reward under a growing penalty",
    "quality-by-time.png": "Hallucination and recall against time",
}


@dataclass(frozen=True)
class Chart:
    title: str
    png: bytes


def front(search: Mapping[str, Any]) -> Iterator[Chart]:
    """Only the trials that saw every image can be compared."""
    trials = search.get("trials", [])
    whole = {n: t | t["scores"] for n, t in enumerate(trials) if t["images"] == trials[0]["images"]}
    for key in "recall", "seconds":
        points = {
            f"trial-{n}" if n else "base": (t.get(key), t["chair_i"]) for n, t in whole.items()
        }
        if len(points) > 1 and all(x is not None for x, _ in points.values()):
            yield _chart(f"CHAIR_I against {key}", figures.points, key, "CHAIR_I", points)


def curves(run: Run) -> Iterator[Chart]:
    for name, stage in run.stages().items():
        if name in _TRAINED and (stage.folder / CURVES).exists():
            # Such as "fvu/layer 7" and "fvu/layer 11", which share a chart.
            kinds = grouped(
                (label.partition("/")[0], (label, tuple(zip(*points, strict=True))))
                for label, points in (stage.folder / CURVES).read_json().items()
            )
            for kind, series in kinds.items():
                yield _chart(
                    f"{_TRAINED[name]}: {kind}", figures.lines, "step", {kind: dict(series)}
                )


def analyses(run: Run) -> Iterator[Chart]:
    folder = run.folder / "analysis"
    present = folder.names("*.png")
    return (Chart(title, (folder / f).read()) for f, title in _ANALYSES.items() if f in present)


def _chart(title: str, draw: Callable[..., None], *arguments: Any) -> Chart:
    draw(file := io.BytesIO(), *arguments)
    return Chart(title, file.getvalue())
