"""What stands in for COCO's labels: the model's own answers about each noun, or a judge's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unmirage.actors.tasks import Verify
from unmirage.families import family_of
from unmirage.methods.kit import tau_rejecting
from unmirage.metrics.model_labelled import Nouns
from unmirage.progress import say
from unmirage.results import captions_of
from unmirage.samples import Sample
from unmirage.storage import Place
from unmirage.weights import Checkpoint
from unmirage.workflows.pipeline import Pipeline


def calibrate(pipeline: Pipeline) -> None:
    """In place of the search: the τ that rejects as large a share of nouns as the judge denies."""
    say("search: skipped, as CHAIR needs labels. τ is set on model-labelled nouns")
    run, head = pipeline.run, pipeline.run.finished("head")
    denied = 1 - head.summary["grounded_share"]
    if pipeline.config.judge:
        captions = captions_of(pipeline.tune_base)
        truth, nouns = judged(pipeline, "tune-judge", pipeline.tune_images, [captions])
        false = [m.category not in truth[i] for i in truth for m in nouns.mentions(captions[i])]
        denied = sum(false) / max(1, len(false))

    def work(_: Place) -> dict[str, Any]:
        recipe = {"guard": {"tau": tau_rejecting(denied, "residual", run)}}
        return {"recipes": {"tuned": recipe, "guard": recipe}, "learnt_from": [head.key]}

    pipeline.once("search", (head.key, denied), work)


def judged(
    pipeline: Pipeline, name: str, images: Sequence[Sample], captions: Iterable[Mapping[str, str]]
) -> tuple[dict[str, frozenset[str]], Nouns]:
    """For each image, the kinds of thing that some caption names and the judge sees."""
    texts = list(captions)
    samples = [
        replace(image, captions=tuple(by_id[image.id] for by_id in texts), prompts=())
        for image in images
        if image.id in texts[0]
    ]
    judge = checked_judge(pipeline)
    task = Verify(replace(pipeline.model, model=judge.pinned), judge.fingerprint)
    seen = defaultdict(set)
    for row in pipeline.map(name, task, samples).rows():
        if row["odds"] > 0:
            seen[row["id"]].add(row["kind"])
    truth = {sample.id: frozenset(seen[sample.id]) for sample in samples}
    return truth, Nouns(judge.name.partition("@")[0], frozenset().union(*truth.values()))


def checked_judge(pipeline: Pipeline) -> Checkpoint:
    family_of(judge := Checkpoint(pipeline.config.judge or pipeline.model.model))
    return judge
