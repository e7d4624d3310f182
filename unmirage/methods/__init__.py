"""Decoding methods by name. Each is one file, with a frozen dataclass of its settings."""

from collections.abc import Container
from typing import Any, Protocol

from unmirage.engine.method import BASE, Method
from unmirage.errors import UnmirageError
from unmirage.methods.kit import Kit
from unmirage.methods.psrd import Psrd
from unmirage.methods.save import Save
from unmirage.methods.vcd import Vcd
from unmirage.run import Run

Recipe = dict[str, dict[str, Any]]
"""The settings of each method to apply, by its name. An empty recipe is the base model."""


class Buildable(Protocol):
    def build(self, kit: Kit) -> Method: ...


METHODS: dict[str, type[Buildable]] = {"save": Save, "psrd": Psrd, "vcd": Vcd}
_LEARNT = {"save": "features", "psrd": "reward"}


def build(recipe: Recipe, kit: Kit) -> Method:
    return sum((METHODS[name](**settings).build(kit) for name, settings in recipe.items()), BASE)


def learnt_from(methods: Container[str], run: Run) -> list[str]:
    """The keys of the stages that `methods` are built from. Fails if one is not finished."""
    return [run.finished(stage).key for name, stage in _LEARNT.items() if name in methods]


def recipe_named(name: str, run: Run | None) -> Recipe:
    """What a run's search found under `name`, or a method that needs no run, at its defaults."""
    if name == "base":
        return {}
    if name in METHODS and name not in _LEARNT:
        return {name: {}}
    searched = ["tuned", *_LEARNT, "+".join(_LEARNT)]
    if name not in searched:
        known = dict.fromkeys(["base", *searched, *METHODS])
        raise UnmirageError(f"--method {name} is unknown: choose from {', '.join(known)}")
    if run is None:
        raise UnmirageError(f"--method {name} is learnt: give the --run that `unmirage run` made")
    search = run.finished("search").summary
    if search["learnt_from"] != learnt_from(_LEARNT, run):
        raise UnmirageError(f"{run.folder} was retrained after its search: run `unmirage tune`")
    if name not in search["recipes"]:
        raise UnmirageError(f"no trial of {run.folder} tried {name}: raise --search.trials")
    return search["recipes"][name]
