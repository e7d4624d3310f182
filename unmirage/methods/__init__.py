"""Decoding methods by name. Each is one file, with a frozen dataclass of its settings."""

from typing import Any, Protocol

from unmirage.engine.method import BASE, Method
from unmirage.methods.deco import Deco
from unmirage.methods.devils import Devils
from unmirage.methods.guard import Guard
from unmirage.methods.icd import Icd
from unmirage.methods.kit import Kit, finished
from unmirage.methods.m3id import M3id
from unmirage.methods.phasing import PhaseSettings
from unmirage.methods.psrd import Psrd
from unmirage.methods.save import Save
from unmirage.methods.vcd import Vcd
from unmirage.methods.vista import Vista
from unmirage.methods.vti import Vti
from unmirage.run import Run
from unmirage.sae.exchange import stamp
from unmirage.settings import RewardName

Recipe = dict[str, dict[str, Any]]
"""The settings of each method to apply, by its name. An empty recipe is the base model."""


class Buildable(Protocol):
    def build(self, kit: Kit) -> Method: ...


METHODS: dict[str, type[Buildable]] = {
    "save": Save,
    "psrd": Psrd,
    "guard": Guard,
    "vcd": Vcd,
    "icd": Icd,
    "m3id": M3id,
    "deco": Deco,
    "vti": Vti,
    "vista": Vista,
    "devils": Devils,
}
DEFAULT_REWARDS: dict[str, RewardName] = {"guard": Guard.reward, "psrd": Psrd.reward}
"""Of the methods that judge each phase."""


def build(recipe: Recipe, kit: Kit) -> Method:
    return sum((METHODS[name](**settings).build(kit) for name, settings in recipe.items()), BASE)


def in_full(recipe: Recipe) -> Recipe:
    """With the defaults that it leaves out, which may differ in another version."""
    return {name: vars(METHODS[name](**settings)) for name, settings in recipe.items()}


def is_guarded(recipe: Recipe) -> bool:
    """Whether it judges each phase."""
    return any(issubclass(METHODS[name], PhaseSettings) for name in recipe)


def learnt_from(recipe: Recipe, run: Run | None) -> list[str]:
    """The keys of the stages and files that `recipe` is built from. Fails if one is not there."""
    keys = []
    for name, settings in recipe.items():
        method, source = METHODS[name](**settings), settings.get("source")
        home = Run.open(source) if source else run
        keys += [finished(home, stage).key for stage in getattr(method, "stages", ())]
        if sae := settings.get("sae"):
            keys.append(stamp(sae))
    return keys
