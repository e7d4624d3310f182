"""Finds the doubtful phases in a file of captions, in this process and with no Ray."""

from functools import partial

from unmirage.engine.engine import Engine
from unmirage.engine.scene import Scene
from unmirage.errors import UnmirageError
from unmirage.methods.kit import Kit
from unmirage.methods.packs import run_or_preset
from unmirage.metrics.pictures import Pictures
from unmirage.records import Record, read_records, require
from unmirage.reward.check import check
from unmirage.workflows.config import CheckConfig
from unmirage.workflows.rows import Row, doubt_of, require_writable, write_rows

MAX_CHARACTERS = 20_000


def main(config: CheckConfig) -> None:
    if config.captions is None:
        raise UnmirageError("name the file of captions to check")
    require_writable(config.out)
    if config.out and config.out.resolve() == config.captions.resolve():
        raise UnmirageError(f"--out {config.out} would overwrite the captions: name another file")
    records, pictures = read_records(config.captions), Pictures(config.images)
    names, captions = list(map(image_of, records)), list(map(caption_of, records))
    files = {name: file for name in set(names) if (file := pictures.find(name))}
    require(
        names, files, f"{config.images} lacks these images: {{}}. Give their folder as --images"
    )
    run = run_or_preset(config.run, config.vlm)

    engine = Engine(config.vlm)
    reward, tau = Kit(engine, run).reward(
        config.reward or ("residual" if run else "ask"), config.tau
    )

    async def checked(scene: Scene, index: int) -> Row:
        phases = await check(scene, captions[index], reward, tau)
        return {**records[index].fields, "check": doubt_of(phases, in_full=True)}

    jobs = ((files[name], partial(checked, index=index)) for index, name in enumerate(names))
    write_rows("check", engine.stream(jobs, rows=2), len(records), config.out)


def image_of(record: Record) -> str:
    return record.text("image") if record.has("image") else record.id("image_id", "id")


def caption_of(record: Record) -> str:
    if len(caption := record.text("caption", "response", "answer", "text")) > MAX_CHARACTERS:
        raise record.error(f"the caption has over {MAX_CHARACTERS:,} characters")
    return caption.strip()
