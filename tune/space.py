"""The settings that the search may try."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import optuna

from unmirage.errors import UnmirageError
from unmirage.methods import DEFAULT_REWARDS, Recipe, learnt_from
from unmirage.methods.kit import tau_rejecting
from unmirage.methods.names import checked
from unmirage.run import Run
from unmirage.sae.probe import SECTIONS
from unmirage.settings import Axis, Range, SearchSettings

Axes = dict[str, dict[str, Axis]]
"""By method, and then by setting."""
Point = dict[str, Any]
"""The "method", such as save+guard, and a value for each of its axes, such as "save.alpha"."""

_DEFAULTS: Axes = {
    "guard": {"rejected": Range(0.25, 0.5), "sure": Range(-2.5, -0.5)},
    "psrd": {"rejected": Range(0.05, 0.3)},
    "save": {
        "alpha": Range(0.03, 0.4, log=True),
        "generated": (False, True),
        "use": ("both", "grounded"),
    },
    "vcd": {"alpha": Range(0.1, 2, log=True)},
    "icd": {"alpha": Range(0.1, 2, log=True)},
    "m3id": {"decay": Range(0.002, 0.04, log=True)},
    "deco": {"alpha": Range(0.05, 1, log=True)},
    "vti": {"alpha": Range(0.05, 1, log=True), "vision_alpha": Range(0.05, 1, log=True)},
    "vista": {"alpha": Range(0.003, 0.2, log=True), "norm": (False, True)},
    "devils": {"alpha": Range(0.1, 1, log=True)},
}
_FIRST_PLACES = 0.5, 0.2, 0.8
"""How far along its ranges each method is tried, before the searcher takes over."""


@dataclass(frozen=True)
class Space:
    methods: tuple[str, ...]
    axes: Axes
    run: Run

    @classmethod
    def of(cls, settings: SearchSettings, methods: tuple[str, ...], run: Run) -> "Space":
        axes = axes_of(settings, methods)
        if "save" in axes and "sae" not in axes["save"]:
            features = run.finished("features").summary
            ranked = {
                "layer": tuple(map(int, features["layers"])),
                "score": tuple(name for name, section in SECTIONS.items() if section in features),
            }
            axes["save"] = ranked | axes["save"]
        return cls(methods, axes, run)

    def __call__(self, trial: optuna.Trial) -> None:
        for key, axis in self._of(trial.suggest_categorical("method", self.methods)).items():
            if isinstance(axis, Range):
                trial.suggest_float(key, axis.low, axis.high, log=axis.log)
            else:
                trial.suggest_categorical(key, axis)

    def starting_points(self, trials: int | None) -> list[Point]:
        """Each method in the middle of its ranges, and then to each side while trials last."""
        points = [self._at(method, place) for place in _FIRST_PLACES for method in self.methods]
        return points[: trials and min(trials, max(len(self.methods), 2 * trials // 3))]

    def recipe(self, point: Point) -> Recipe:
        recipe: Recipe = {}
        for name in point["method"].split("+"):
            values = {key: _short(point[f"{name}.{key}"]) for key in self.axes[name]}
            if (share := values.pop("rejected", None)) is not None:
                reward = values.get("reward", DEFAULT_REWARDS[name])
                values["tau"] = tau_rejecting(share, reward, self.run)
            recipe[name] = values
        return recipe

    def learnt(self) -> list[str]:
        """The keys of all that a trial may be built from. Fails if something is not there."""
        keys = (learnt_from(self.recipe(point), self.run) for point in self._corners())
        return sorted(set().union(*keys))

    def _corners(self) -> Iterator[Point]:
        for method in self.methods:
            yield (middle := self._at(method, 0.5))
            for key, axis in self._of(method).items():
                yield from (middle | {key: value} for value in _ends(axis))

    def _of(self, method: str) -> dict[str, Axis]:
        names = method.split("+")
        return {f"{name}.{key}": axis for name in names for key, axis in self.axes[name].items()}

    def _at(self, method: str, place: float) -> Point:
        axes = self._of(method).items()
        return {"method": method} | {key: _value(axis, place) for key, axis in axes}


def axes_of(settings: SearchSettings, methods: tuple[str, ...]) -> Axes:
    """The defaults under the user's own. Refuses a method, setting or value that cannot be."""
    axes: Axes = {}
    for name in dict.fromkeys(name for method in methods for name in method.split("+")):
        if name not in _DEFAULTS:
            raise UnmirageError(f"cannot search {name!r}: choose from {', '.join(_DEFAULTS)}")
        axes[name] = own = dict(_DEFAULTS[name])
        if settings.alpha and name == "save":
            own["alpha"] = Range(*settings.alpha, log=True)
        if settings.rejected and "rejected" in own:
            own["rejected"] = Range(*settings.rejected)
        own |= settings.space.get(name, {})
        for given, replaced in ("tau", "rejected"), ("strength", "alpha"):
            if given in own:
                own.pop(replaced, None)
        middle = {key: _value(axis, 0.5) for key, axis in own.items() if key != "rejected"}
        needed = {"layer": 0} if name == "save" else {}
        for key in middle:
            for value in _ends(own[key]):
                checked(name, needed | middle | {key: value}, f"search.space.{name}")
    return axes


def _value(axis: Axis, place: float) -> Any:
    if not isinstance(axis, Range):
        return axis[min(int(place * len(axis)), len(axis) - 1)]
    if axis.log:
        return axis.low * (axis.high / axis.low) ** place
    return axis.low + (axis.high - axis.low) * place


def _ends(axis: Axis) -> tuple[Any, ...]:
    return (axis.low, axis.high) if isinstance(axis, Range) else axis


def _short(value: Any) -> Any:
    return float(f"{value:.3g}") if isinstance(value, float) else value
