"""Fits a recording to its token budget, and to the disk, before it starts."""

import math

from tqdm import tqdm

from unmirage.actors.tasks import Record
from unmirage.datasets.splits import choose
from unmirage.errors import UnmirageError
from unmirage.progress import say
from unmirage.samples import Sample
from unmirage.workflows.pipeline import Pipeline

_PILOT_IMAGES = 64


def within_budget(pipeline: Pipeline, record: Record, samples: list[Sample]) -> list[Sample]:
    """An image's tokens depend on the model, so where they matter, a pilot counts them."""
    settings, seed, free = record.settings, pipeline.config.seed, pipeline.run.folder.free()
    precision = 2 if "16" in record.model.dtype else 4
    each: float = settings.tokens_per_image * len(settings.layers) * pipeline.width * precision
    bound = "at most"
    if settings.tokens or len(samples) * each > free:
        pilot = pipeline.map("pilot", record, choose(samples, _PILOT_IMAGES, seed))
        images = pilot.summary["images"]
        each, bound = sum(shard.size() for shard in pilot.shards) / images, "about"
        if settings.tokens:
            wanted = math.ceil(settings.tokens * images / sum(pilot.shards.values()))
            samples = choose(samples, wanted, seed) if wanted < len(samples) else samples

    stage = pipeline.stage_of("residuals", record, samples)
    if not stage.done:
        need = len(samples) * each - sum(stage.folder.sizes().values())
        problem = f"recording {len(samples):,} images takes {bound} {_bytes(need)}"
        if need > free:
            raise UnmirageError(
                f"{problem}, and {pipeline.run.folder} has {_bytes(free)} free: "
                "lower --record.tokens, record fewer layers, or use --record.stream"
            )
        say(problem)
    return samples


def _bytes(count: float) -> str:
    return tqdm.format_sizeof(max(0, count), "B")
