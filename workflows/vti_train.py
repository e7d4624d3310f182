"""The directions of the VTI baseline, from labelled training images."""

from functools import partial

from unmirage.actors.tasks import VtiEvidence
from unmirage.coco import is_coco
from unmirage.errors import UnmirageError
from unmirage.methods.vti import save_directions
from unmirage.metrics.pope import build_questions
from unmirage.samples import Sample
from unmirage.workflows.pipeline import Pipeline


def vti_train(pipeline: Pipeline) -> None:
    """Where --data is a benchmark's images, the run must hold the directions already."""
    if not is_coco(pipeline.data):
        return
    config, images = pipeline.config, {sample.id: sample for sample in pipeline.splits.train}
    asked = build_questions(images.values(), "adversarial", per_image=2, seed=config.seed)
    examples = []
    for pair in list(zip(asked[::2], asked[1::2], strict=True))[: config.vti.images]:
        image = images[pair[0].image_id]
        opening = " ".join(image.captions[:1])
        true, false = (f"{opening} There is a {question.name}.".strip() for question in pair)
        examples.append(Sample(image.id, image.path, (true, false)))
    if not examples:
        raise UnmirageError(f"VTI needs training images in {pipeline.data} whose objects differ")

    evidence = pipeline.map("vti-evidence", VtiEvidence(pipeline.model, config.vti.masks), examples)
    pipeline.once("vti", evidence.key, partial(save_directions, list(evidence.shards)))
