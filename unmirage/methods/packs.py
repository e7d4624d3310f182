"""Packs: runs cut down to what one method needs for decoding. Presets are those that ship."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.families import family_of
from unmirage.methods import Recipe, learnt_from
from unmirage.methods.names import recipe_named
from unmirage.run import Run
from unmirage.settings import ModelSettings, RewardName
from unmirage.storage import Place
from unmirage.weights import Checkpoint

PRESETS = Path(__file__).parents[1] / "presets"


def pack(run: Run, recipe: Recipe, folder: Place) -> Run:
    """A run in `folder` whose tuned method is `recipe`. Each of its parts can be named alone."""
    if folder.sizes():
        raise UnmirageError(f"{folder} already holds files: name a new folder")
    if any(settings.get("source") or settings.get("sae") for settings in recipe.values()):
        raise UnmirageError("a method that reads another run, or another SAE, cannot be packed")
    keys = learnt_from(recipe, run)
    stages = [stage for stage in run.stages().values() if stage.key in keys]
    packed = Run(folder)
    packed.begin(run.settings, run.weights, run.settings.model)
    for stage in stages:
        copy = replace(stage, folder=folder / stage.name / stage.key)
        for name in stage.folder.sizes():
            if name.endswith(".safetensors"):
                (copy.folder / name).write((stage.folder / name).read())
        copy.finish(stage.summary, stage.seconds)
        packed.adopt(copy)
    search = packed.stage("search", recipe)
    alone = {name: {name: settings} for name, settings in recipe.items()}
    recipes = alone | {"tuned": recipe, "+".join(recipe) or "base": recipe}
    search.finish({"recipes": recipes, "learnt_from": keys}, 0)
    packed.adopt(search)
    return packed


def run_or_preset(location: str | None, model: ModelSettings) -> Run | None:
    """The run that the user names, or else the preset for these weights and this preprocessing."""
    if location:
        return Run.open(location)
    family_of(checkpoint := Checkpoint(model.model))  # before any weights are downloaded
    wanted = checkpoint.fingerprint, model.split_images
    fitting = (run for run in presets() if (run.weights, run.settings.split_images) == wanted)
    return next(fitting, None)


def presets() -> list[Run]:
    return [Run(Place.at(index.parent)) for index in sorted(PRESETS.glob("*/run.json"))]


def chosen_recipe(
    method: str | None, run: Run | None, model: ModelSettings, warn: Callable[[str], None]
) -> Recipe:
    """By default the tuned method. Where that is the base model, nobody is left to assume more."""
    recipe = recipe_named(method or ("tuned" if run else "base"), run)
    if not (method or recipe):
        warn(
            f"unmirage: these captions are unguarded, as no trial of {run.folder} clearly beat "
            "the base model. Tune on more images, or use --method guard"
            if run
            else f"unmirage: these captions are unguarded, as {model.model} has no preset. Make "
            "one with `unmirage run` and give it as --run, or use --method guard:reward=ask"
        )
    return recipe


def default_reward(run: Run | None) -> RewardName:
    return "residual" if run else "ask"
