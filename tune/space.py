"""The settings that the search may try."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from unmirage.methods import Recipe
from unmirage.settings import SearchSettings


@dataclass(frozen=True)
class Space:
    settings: SearchSettings
    layers: tuple[int, ...]
    """Those with an SAE feature to steer along."""
    percentiles: tuple[float, ...]
    """Of the reward on held-out phases. A reward's scale is its own, so τ is sought by rank."""

    def __call__(self, trial: optuna.Trial) -> None:
        method = trial.suggest_categorical("method", ("save", "psrd", "save+psrd"))
        if "save" in method:
            trial.suggest_categorical("layer", self.layers)
            trial.suggest_float("alpha", *self.settings.alpha, log=True)
        if "psrd" in method:
            trial.suggest_float("rejected", *self.settings.rejected)

    def starting_points(self) -> list[dict[str, Any]]:
        """Each method once, in the middle of its ranges."""
        (low, high), rejected = self.settings.alpha, sum(self.settings.rejected) / 2
        save = {"layer": self.layers[-1], "alpha": (low * high) ** 0.5}
        return [
            {"method": "psrd", "rejected": rejected},
            {"method": "save", **save},
            {"method": "save+psrd", **save, "layer": self.layers[0], "rejected": rejected},
        ]

    def recipe(self, point: dict[str, Any]) -> Recipe:
        recipe: Recipe = {}
        if "layer" in point:
            recipe["save"] = {"layer": point["layer"], "alpha": round(point["alpha"], 3)}
        if "rejected" in point:
            tau = np.interp(100 * point["rejected"], range(101), self.percentiles)
            recipe["psrd"] = {"tau": round(float(tau), 2)}
        return recipe
