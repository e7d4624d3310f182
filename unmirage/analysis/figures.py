"""The kinds of figure that the analyses and the report need, as PNG files."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from unmirage.images import load_image
from unmirage.storage import Place

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]
"""The x and y of each line, by its name."""
Sink = Place | io.BytesIO
_MARKED = 30
"""A line of more points than this is drawn without them."""


def lines(file: Sink, x: str, panels: Mapping[str, Series]) -> None:
    """A panel for each quantity."""
    figure = _figure(1, len(panels))
    for axes, (quantity, series) in zip(figure.axes, panels.items(), strict=True):
        for name, (xs, ys) in series.items():
            axes.plot(xs, ys, marker="o" * (len(xs) <= _MARKED), markersize=3, label=name)
        axes.set(xlabel=x, ylabel=quantity)
    _save(figure, file)


def points(file: Sink, x: str, y: str, named: Mapping[str, tuple[float, float]]) -> None:
    (axes,) = (figure := _figure(1, 1)).axes
    axes.scatter(*zip(*named.values(), strict=True))
    for name, point in named.items():
        axes.annotate(name, point, (4, 4), textcoords="offset points", size=8)
    axes.margins(0.18)
    axes.set(xlabel=x, ylabel=y)
    _save(figure, file)


def histograms(file: Sink, panels: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """A panel for each quantity, with the density of each group of its values."""
    figure = _figure(1, len(panels))
    for axes, (quantity, groups) in zip(figure.axes, panels.items(), strict=True):
        if groups := {name: values for name, values in groups.items() if values}:
            axes.hist(
                [*groups.values()],
                24,
                density=True,
                histtype="stepfilled",
                alpha=0.5,
                label=[*groups],
            )
        axes.set(xlabel=quantity, ylabel="density")
    _save(figure, file)


def gallery(file: Sink, rows: Mapping[str, Sequence[tuple[str, float, Sequence[float]]]]) -> None:
    """A row for each feature: its images, each with its mean activation and strongest patch."""
    columns = max(map(len, rows.values()))
    figure = _figure(len(rows), columns)
    for row, (feature, images) in enumerate(rows.items()):
        for axes, (path, value, box) in zip(figure.axes[row * columns :], images, strict=False):
            (image := load_image(path)).thumbnail((480, 480))
            axes.imshow(image)
            axes.set_title(f"{feature}: {value:.2g}" if value else f"{feature}: silent", size=10)
            axes.set_axis_off()
            if box and value:
                start, end = np.reshape(box, (2, 2)) * image.size
                axes.add_patch(Rectangle(start, *end - start, fill=False, color="red", lw=2))
    _save(figure, file)


def _figure(rows: int, columns: int) -> Figure:
    figure = Figure((4 * columns, 3 * rows), dpi=110, layout="constrained")
    figure.subplots(rows, columns)
    return figure


def _save(figure: Figure, file: Sink) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, fontsize=8)
    figure.savefig(buffer := io.BytesIO(), format="png")
    file.write(buffer.getvalue())
