"""Reads what users call a method: `tuned`, `vcd`, `vcd:alpha=0.5` or `save+vcd`."""

from collections.abc import Collection
from dataclasses import asdict

from pydantic import TypeAdapter, ValidationError

from unmirage.errors import UnmirageError
from unmirage.methods import METHODS, Recipe
from unmirage.run import Run

SEARCHED = ("tuned", "save", "psrd", "save+psrd", "guard", "save+guard")
"""Alone, each of these names the best such trial of a run's search."""


def recipe_named(name: str, run: Run | None) -> Recipe:
    if name == "base":
        return {}
    if name in SEARCHED:
        return _searched(name, run)
    recipe: Recipe = {}
    for part in name.split("+"):
        recipe |= _searched(part, run) if part in SEARCHED else _spelt_out(part)
    return recipe


def check_name(name: str, layers: Collection[int]) -> None:
    """Refuses a method that a run which records `layers` could not give, before it starts."""
    for part in name.split("+"):
        if name != "base" and part not in SEARCHED:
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
    try:
        return {name: asdict(TypeAdapter(METHODS[name]).validate_python(given))}  # type: ignore[call-overload]
    except ValidationError as error:
        first = error.errors()[0]
        raise UnmirageError(f"method {text}: {first['loc'][0]}: {first['msg'].lower()}") from error


def _searched(name: str, run: Run | None) -> Recipe:
    if run and name in ("guard", "psrd") and "search" not in run.stages():
        return _spelt_out(name)  # at the τ that its training calibrated
    if run is None:
        raise UnmirageError(f"method {name} is learnt: give the --run that `unmirage run` made")
    search = run.finished("search").summary
    if not set(search["learnt_from"]) <= {stage.key for stage in run.stages().values()}:
        raise UnmirageError(f"{run.folder} was retrained after its search: run `unmirage tune`")
    if name not in search["recipes"]:
        raise UnmirageError(f"no trial of {run.folder} tried {name}: raise --search.trials")
    return search["recipes"][name]
