"""Reads what users call a method: `tuned`, `vcd`, `vcd:alpha=0.5` or `save+vcd`."""

from collections.abc import Collection
from dataclasses import asdict, fields
from typing import Any

from unmirage.errors import UnmirageError
from unmirage.methods import METHODS, Recipe
from unmirage.run import Run
from unmirage.validation import validated

SEARCHED = ("tuned", "save", "psrd", "save+psrd", "guard", "save+guard")
"""Alone, each of these names the best such trial of a run's search."""


def recipe_named(name: str, run: Run | None) -> Recipe:
    if name == "base":
        return {}
    if name in SEARCHED or (name.startswith("best-") and ":" not in name):
        return _searched(name, run)
    recipe: Recipe = {}
    for part in name.split("+"):
        recipe |= _searched(part, run) if _is_searched(part) else _spelt_out(part)
    return recipe


def check_name(name: str, layers: Collection[int]) -> None:
    """Refuses a method that a run which records `layers` could not give, before it starts."""
    for part in name.split("+"):
        if name != "base" and not _is_searched(part):
            save = _spelt_out(part).get("save")
            if save and not save["sae"] and (layer := save["layer"]) not in layers:
                raise UnmirageError(f"method {name} needs layer {layer} among --record.layers")


def _spelt_out(text: str) -> Recipe:
    name, _, listed = text.partition(":")
    if name == "base":
        raise UnmirageError("base is the unmodified model, so it joins no other method")
    if name not in METHODS:
        known = dict.fromkeys(["base", *SEARCHED, *METHODS])
        raise UnmirageError(f"there is no method {name!r}: choose from {', '.join(known)}")
    given = dict(pair.partition("=")[::2] for pair in listed.split(",") if pair)
    return {name: checked(name, given, f"method {text}")}


def checked(name: str, given: dict[str, Any], where: str) -> dict[str, Any]:
    """All of a method's settings, from those `given`."""
    return asdict(validated(METHODS[name], given, where))  # type: ignore[call-overload]


def name_of(recipe: Recipe) -> str:
    """A name that `recipe_named` reads back, with the settings that differ from the defaults."""
    parts = []
    for name, settings in recipe.items():
        defaults = {field.name: field.default for field in fields(METHODS[name])}  # type: ignore[arg-type]
        given = (f"{k}={v}" for k, v in settings.items() if v != defaults[k])
        parts.append(f"{name}:{','.join(given)}")
    return "+".join(parts) or "base"


def _is_searched(name: str) -> bool:
    return name in SEARCHED or name.startswith(("best-", "trial-"))


def _searched(name: str, run: Run | None) -> Recipe:
    if run is None:
        raise UnmirageError(f"method {name} is learnt: give the --run that `unmirage run` made")
    if name in ("guard", "psrd") and "search" not in run.stages():
        return _spelt_out(name)  # at the τ that its training calibrated
    search = run.finished("search").summary
    if not set(search["learnt_from"]) <= {stage.key for stage in run.stages().values()}:
        raise UnmirageError(f"{run.folder} was retrained after its search: run `unmirage tune`")
    trials = {f"trial-{n}": trial["recipe"] for n, trial in enumerate(search.get("trials", ()))}
    if (recipe := (search["recipes"] | trials).get(name.removeprefix("best-"))) is None:
        raise UnmirageError(
            f"no trial of {run.folder} was {name}: see --search.methods and --search.trials"
        )
    return recipe
