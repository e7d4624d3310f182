"""Decoding methods by name. Each is one file, with a frozen dataclass of its settings."""

from collections.abc import Container
from typing import Any, Protocol

from unmirage.engine.method import BASE, Method
from unmirage.methods.deco import Deco
from unmirage.methods.devils import Devils
from unmirage.methods.icd import Icd
from unmirage.methods.kit import Kit
from unmirage.methods.m3id import M3id
from unmirage.methods.psrd import Psrd
from unmirage.methods.save import Save
from unmirage.methods.vcd import Vcd
from unmirage.methods.vista import Vista
from unmirage.methods.vti import Vti
from unmirage.run import Run

Recipe = dict[str, dict[str, Any]]
"""The settings of each method to apply, by its name. An empty recipe is the base model."""


class Buildable(Protocol):
    def build(self, kit: Kit) -> Method: ...


METHODS: dict[str, type[Buildable]] = {
    "save": Save,
    "psrd": Psrd,
    "vcd": Vcd,
    "icd": Icd,
    "m3id": M3id,
    "deco": Deco,
    "vti": Vti,
    "vista": Vista,
    "devils": Devils,
}
LEARNT = {"save": "features", "psrd": "reward", "vti": "vti"}
"""The stage of a run that each of these methods is built from."""


def build(recipe: Recipe, kit: Kit) -> Method:
    return sum((METHODS[name](**settings).build(kit) for name, settings in recipe.items()), BASE)


def learnt_from(methods: Container[str], run: Run) -> list[str]:
    """The keys of the stages behind `methods`. Fails if one is not finished."""
    return [run.finished(stage).key for name, stage in LEARNT.items() if name in methods]
