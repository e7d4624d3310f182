"""Packs: runs cut down to what one method needs for decoding. Presets are those that ship."""

from dataclasses import replace
from pathlib import Path

from unmirage.errors import UnmirageError
from unmirage.families import family_of
from unmirage.methods import METHODS, Recipe
from unmirage.run import Run
from unmirage.settings import ModelSettings
from unmirage.storage import Place
from unmirage.weights import Checkpoint

PRESETS = Path(__file__).parents[1] / "presets"


def pack(run: Run, recipe: Recipe, folder: Place) -> Run:
    """A run in `folder` whose tuned method is `recipe`."""
    if folder.exists() and (folder.sizes() or Run(folder).exists()):
        raise UnmirageError(f"{folder} already holds files: name a new folder")
    if any(settings.get("source") or settings.get("sae") for settings in recipe.values()):
        raise UnmirageError("a method that reads another run, or another SAE, cannot be packed")
    methods = [METHODS[name](**settings) for name, settings in recipe.items()]
    stages = [run.finished(name) for method in methods for name in getattr(method, "stages", ())]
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
    recipes = {"tuned": recipe, "+".join(recipe) or "base": recipe}
    search.finish({"recipes": recipes, "learnt_from": [stage.key for stage in stages]}, 0)
    packed.adopt(search)
    return packed


def run_or_preset(location: str | None, model: ModelSettings) -> Run | None:
    """The run that the user names, or else the preset for these weights and this preprocessing."""
    if location:
        return Run.open(location)
    family_of(checkpoint := Checkpoint(model.model))  # before any weights are downloaded
    wanted = checkpoint.fingerprint, model.split_images
    runs = (Run(Place.at(index.parent)) for index in PRESETS.glob("*/run.json"))
    return next((run for run in runs if (run.weights, run.settings.split_images) == wanted), None)
