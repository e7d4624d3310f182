#!/usr/bin/env python
"""Captions images: in this process, or with --ray on every GPU of a cluster."""

from functools import partial
from pathlib import Path

from unmirage.engine.engine import Engine
from unmirage.engine.scene import Scene
from unmirage.errors import UnmirageError
from unmirage.images import find_images, image_key
from unmirage.methods import Recipe, build, is_guarded
from unmirage.methods.kit import Kit
from unmirage.methods.packs import chosen_recipe, run_or_preset
from unmirage.progress import say
from unmirage.reward.check import doubt_of
from unmirage.run import Run
from unmirage.storage import Place
from unmirage.workflows.cli import script
from unmirage.workflows.config import CaptionConfig
from unmirage.workflows.rows import Row, out_file, write_rows


def main(config: CaptionConfig) -> None:
    if not config.images:
        raise UnmirageError("name the images or folders to caption")
    run = run_or_preset(config.run, config.vlm)
    recipe = chosen_recipe(config.method, run, config.vlm, say)
    if config.phases and not is_guarded(recipe):
        raise UnmirageError("--phases needs a method that judges them: guard or psrd")
    (on_ray if config.ray else here)(config, run, recipe)


def here(config: CaptionConfig, run: Run | None, recipe: Recipe) -> None:
    if any(source.endswith(".parquet") for source in config.images):
        raise UnmirageError("a Parquet set is captioned as a job: add --ray and --out FOLDER")
    images = [
        (shown(source, sample.id), sample)
        for source in config.images
        for sample in find_images(source)
    ][: config.limit]
    out, engine = out_file(config.out), Engine(config.vlm)
    method = build(recipe, Kit(engine, run))

    async def caption(scene: Scene, name: str, key: str) -> Row:
        answer = await method.answer(scene)
        row = {"image": name, "image_id": image_id(key), "caption": answer.text}
        return row | doubt_of(answer.phases, config.phases) if is_guarded(recipe) else row

    jobs = ((sample.path, partial(caption, name=name, key=sample.id)) for name, sample in images)
    write_rows("caption", engine.stream(jobs, method.rows), len(images), out)


def on_ray(config: CaptionConfig, run: Run | None, recipe: Recipe) -> None:
    # Ray takes seconds to import.
    from unmirage.actors.jobs import CaptionRows
    from unmirage.datasets.tables import Columns, find_rows
    from unmirage.workflows.job import out_folder, run_job

    if len(config.images) > 1:
        raise UnmirageError("--ray takes one folder or Parquet set, as rows are keyed within it")
    source, out = Place.at(config.images[0]), out_folder(config)
    root = Place.at(config.image_root) if config.image_root else None
    columns = Columns(config.image_column, config.id_column, root)
    task = CaptionRows(config.vlm, columns, run, out, recipe, config.phases, config.prompt_column)
    run_job(task, find_rows(source, columns), source, config)


def shown(source: str, name: str) -> str:
    """An image's path, starting as the user wrote it."""
    if "://" in source:
        return source if Place(source).name == name else (Place.at(source) / name).uri
    return str(Path(source, name) if Path(source).is_dir() else Path(source))


def image_id(name: str) -> int | str:
    """The number in a COCO file name, and otherwise the path within the folder given."""
    key = image_key(name)
    return int(key) if key.isdecimal() else name


if __name__ == "__main__":
    script("caption")
