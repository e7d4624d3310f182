"""The settings that the search may try."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from unmirage.methods import Recipe
from unmirage.sae.probe import Score
from unmirage.settings import SearchSettings


@dataclass(frozen=True)
class Space:
    settings: SearchSettings
    layers: tuple[int, ...]
    """Those with an SAE feature to steer along."""
    scores: tuple[Score, ...]
    """That have ranked the features."""
    percentiles: dict[str, list[float]]
    """Of each retrying method's reward on held-out labels. Scales differ, so τ goes by rank."""

    @property
    def methods(self) -> tuple[str, ...]:
        return *self.percentiles, "save", *(f"save+{name}" for name in self.percentiles)

    def __call__(self, trial: optuna.Trial) -> None:
        method = trial.suggest_categorical("method", self.methods)
        if "save" in method:
            trial.suggest_categorical("layer", self.layers)
            trial.suggest_categorical("score", self.scores)
            trial.suggest_float("alpha", *self.settings.alpha, log=True)
        if method != "save":
            trial.suggest_float("rejected", *self.settings.rejected)

    def starting_points(self) -> list[dict[str, Any]]:
        """Each method once, in the middle of its ranges."""
        (low, high), retry = self.settings.alpha, {"rejected": sum(self.settings.rejected) / 2}
        save = {"layer": self.layers[-1], "score": self.scores[0], "alpha": (low * high) ** 0.5}
        early = save | {"layer": self.layers[0], "score": self.scores[-1]}
        return [
            *({"method": name, **retry} for name in self.percentiles),
            {"method": "save", **save},
            *({"method": f"save+{name}", **early, **retry} for name in self.percentiles),
        ]

    def recipe(self, point: dict[str, Any]) -> Recipe:
        recipe: Recipe = {}
        if "layer" in point:
            alpha = round(point["alpha"], 3)
            recipe["save"] = {"layer": point["layer"], "alpha": alpha, "score": point["score"]}
        if "rejected" in point:
            name = point["method"].removeprefix("save+")
            tau = np.interp(100 * point["rejected"], range(101), self.percentiles[name])
            recipe[name] = {"tau": round(float(tau), 2)}
        return recipe
