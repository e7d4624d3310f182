"""Captions images in this process, with no Ray."""

import sys
from functools import partial

from unmirage.engine.engine import Engine
from unmirage.engine.method import Greedy
from unmirage.engine.scene import Scene
from unmirage.errors import UnmirageError
from unmirage.images import find_images, image_key
from unmirage.methods import build
from unmirage.methods.kit import Kit
from unmirage.methods.names import recipe_named
from unmirage.methods.packs import run_or_preset
from unmirage.workflows.config import CaptionConfig
from unmirage.workflows.rows import Row, doubt_of, require_writable, write_rows


def main(config: CaptionConfig) -> None:
    if not config.images:
        raise UnmirageError("name the images or folders to caption")
    images = [
        (str(source / sample.id if source.is_dir() else source), sample)
        for source in config.images
        for sample in find_images(source)
    ]
    run = run_or_preset(config.run, config.vlm)
    if run is None and config.method is None:
        print(
            f"unmirage: these captions are unguarded, as {config.model} has no preset. Make one "
            "with `unmirage run` and give it as --run, or use --method guard:reward=ask",
            file=sys.stderr,
        )
    recipe = recipe_named(config.method or ("tuned" if run else "base"), run)
    require_writable(config.out)

    engine = Engine(config.vlm)
    method = build(recipe, Kit(engine, run))
    guarded = not isinstance(method.policy, Greedy)
    if config.phases and not guarded:
        raise UnmirageError("--phases needs a method that judges them: guard or psrd")

    async def caption(scene: Scene, name: str, key: str) -> Row:
        answer = await method.answer(scene)
        row = {"image": name, "image_id": image_id(key), "caption": answer.text}
        return row | doubt_of(answer.phases, config.phases) if guarded else row

    jobs = ((sample.path, partial(caption, name=name, key=sample.id)) for name, sample in images)
    write_rows("caption", engine.stream(jobs, method.rows), len(images), config.out)


def image_id(name: str) -> int | str:
    """The number in a COCO file name, and otherwise the path within the folder given."""
    key = image_key(name)
    return int(key) if key.isdecimal() else name
