"""A small COCO root of crops and collages, made from the photographs that scikit-image ships.

The boxes are model-labelled. All splits draw on the same five photographs, so the sample shows
that the pipeline works, and is no evidence of anything else.
"""

import random
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask
from skimage import data

from unmirage.metrics.vocabulary import vocabulary_for
from unmirage.storage import Place

SPLITS = {"train": 12, "tune": 5, "test": 5}
_SIDE = 384
_VISIBLE = 0.2
"""The share of a box that a crop must hold for its object to count."""

Box = tuple[float, float, float, float]
"""Left, top, width and height, as shares of the image."""


class Photograph(NamedTuple):
    load: Callable[[], np.ndarray]
    objects: dict[str, Box]


_PHOTOGRAPHS = (
    Photograph(data.astronaut, {"person": (0.04, 0.03, 0.68, 0.97)}),
    Photograph(data.chelsea, {"cat": (0.0, 0.0, 0.9, 1.0)}),
    Photograph(data.camera, {"person": (0.0, 0.12, 0.6, 0.88)}),
    Photograph(
        data.coffee,
        {
            "cup": (0.28, 0.04, 0.4, 0.74),
            "spoon": (0.54, 0.16, 0.17, 0.66),
            "dining table": (0.0, 0.0, 1.0, 1.0),
        },
    ),
    Photograph(
        lambda: data.stereo_motorcycle()[0],
        {"motorcycle": (0.12, 0.14, 0.81, 0.76), "bench": (0.06, 0.21, 0.33, 0.41)},
    ),
)


def write_sample(root: Path) -> None:
    """Leaves a finished sample alone, so that a run on it can be continued."""
    if all((root / f"annotations/instances_{split}.json").exists() for split in SPLITS):
        return
    names = sorted(vocabulary_for(None, ()).categories)
    categories = [{"id": number, "name": name} for number, name in enumerate(names, 1)]
    chance, image_id = random.Random(0), 0
    for split, count in SPLITS.items():
        (root / split).mkdir(parents=True, exist_ok=True)
        images: list[dict[str, Any]] = []
        annotations = []
        for index in range(count):
            image_id += 1
            first = _PHOTOGRAPHS[index % len(_PHOTOGRAPHS)]
            panels = [first, chance.choice(_PHOTOGRAPHS)] if image_id % 2 else [first]
            image, objects = _collage(panels, chance)
            images.append({"id": image_id, "file_name": f"{image_id:012}.jpg"})
            image.save(root / split / images[-1]["file_name"], quality=90)
            annotations += [
                {"image_id": image_id, "category_id": names.index(name) + 1} for name in objects
            ]
        content = {"images": images, "annotations": annotations, "categories": categories}
        Place.at(root / f"annotations/instances_{split}.json").write_json(content)


def _collage(panels: list[Photograph], chance: random.Random) -> tuple[Image.Image, list[str]]:
    collage, objects = Image.new("RGB", (_SIDE * len(panels), _SIDE)), set()
    for column, photograph in enumerate(panels):
        size = chance.uniform(0.75, 1)
        left, top = chance.uniform(0, 1 - size), chance.uniform(0, 1 - size)
        image = Image.fromarray(photograph.load()).convert("RGB")
        region = np.multiply((left, top, left + size, top + size), image.size * 2)
        collage.paste(image.resize((_SIDE, _SIDE), box=tuple(region)), (column * _SIDE, 0))
        # Against a crowd region, COCO's overlap is the share of the box that lies inside it.
        boxes = np.array(list(photograph.objects.values()))
        inside = mask.iou(boxes, np.array([[left, top, size, size]]), [True])[:, 0]
        objects |= set(compress(photograph.objects, inside >= _VISIBLE))
    return collage, sorted(objects)
