#!/usr/bin/env python
"""Finds the doubtful phases in captions: in this process, or with --ray on a cluster."""

from functools import partial
from pathlib import Path

from unmirage.engine.engine import Engine
from unmirage.engine.scene import Scene
from unmirage.errors import UnmirageError
from unmirage.methods.kit import Kit
from unmirage.methods.packs import default_reward, run_or_preset
from unmirage.metrics.pictures import Pictures
from unmirage.records import Record, read_records, require
from unmirage.reward.check import CAPTION_FIELDS, MAX_CHARACTERS, check, doubt_of
from unmirage.storage import Place
from unmirage.workflows.cli import script
from unmirage.workflows.config import CheckConfig
from unmirage.workflows.rows import Row, out_file, write_rows


def main(config: CheckConfig) -> None:
    if config.captions is None:
        raise UnmirageError("name the file of captions to check")
    (on_ray if config.ray else here)(config, Place.at(config.captions))


def here(config: CheckConfig, source: Place) -> None:
    if (out := out_file(config.out)) and Place.at(out) == source:
        raise UnmirageError(f"--out {config.out} would overwrite the captions: name another file")
    if source.name.endswith(".parquet") or (source.exists() and not source.is_file()):
        raise UnmirageError("a Parquet set is checked as a job: add --ray and --out FOLDER")
    records = read_records(source.on_disk())[: config.limit]
    pictures = Pictures(Path(config.images or "."))
    names, captions = list(map(image_of, records)), list(map(caption_of, records))
    files = {name: file for name in set(names) if (file := pictures.find(name))}
    problem = f"{pictures.folder} lacks these images: {{}}. Give their folder as --images"
    require(names, files, problem)
    run = run_or_preset(config.run, config.vlm)

    engine = Engine(config.vlm)
    reward, tau = Kit(engine, run).reward(config.reward or default_reward(run), config.tau)

    async def checked(scene: Scene, index: int) -> Row:
        phases = await check(scene, captions[index], reward, tau)
        return {**records[index].fields, "check": doubt_of(phases, in_full=True)}

    jobs = ((files[name], partial(checked, index=index)) for index, name in enumerate(names))
    write_rows("check", engine.stream(jobs, rows=2), len(records), out)


def on_ray(config: CheckConfig, source: Place) -> None:
    # Ray takes seconds to import.
    from unmirage.actors.jobs import CheckRows
    from unmirage.datasets.tables import Columns, find_rows
    from unmirage.workflows.job import out_folder, run_job

    root = Place.at(config.images) if config.images else None
    columns, out = Columns(config.image_column, config.id_column, root), out_folder(config)
    if source.is_file() and not source.name.endswith(".parquet"):
        raise UnmirageError(
            f"--ray reads Parquet, which {source} is not: convert it, or drop --ray"
        )
    run = run_or_preset(config.run, config.vlm)
    task = CheckRows(
        config.vlm, columns, run, out, config.reward or default_reward(run), config.tau
    )
    run_job(task, find_rows(source, columns), source, config)


def image_of(record: Record) -> str:
    return record.text("image") if record.has("image") else record.id("image_id", "id")


def caption_of(record: Record) -> str:
    if len(caption := record.text(*CAPTION_FIELDS)) > MAX_CHARACTERS:
        raise record.error(f"the caption has over {MAX_CHARACTERS:,} characters")
    return caption


if __name__ == "__main__":
    script("check")
