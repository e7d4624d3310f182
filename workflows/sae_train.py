#!/usr/bin/env python
"""SAVE: record residuals, fit an SAE for each layer, and probe for the features to steer along."""

from dataclasses import replace
from functools import partial
from itertools import groupby

from unmirage.actors.tasks import Probe, Record
from unmirage.datasets.sharegpt4v import load_sharegpt4v
from unmirage.metrics.pope import build_questions
from unmirage.sae.probe import rank_features
from unmirage.sae.shards import Activations
from unmirage.sae.train import SaeLearner
from unmirage.samples import Sample
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline, say
from unmirage.workflows.summary import print_summary


def sae_train(pipeline: Pipeline) -> None:
    config, model, layers = pipeline.config, pipeline.model, pipeline.layers
    samples = pipeline.splits.train + sharegpt4v_samples(pipeline)

    residuals = pipeline.map(
        "residuals", Record(model, replace(config.record, layers=layers)), samples
    )
    learner = partial(SaeLearner, Activations(residuals.shards), layers, config.sae, config.seed)
    saes = pipeline.fit("sae", learner, (residuals.key, config.sae))

    if not (questions := probe_questions(pipeline)):
        say("probe and features: skipped, as they need images labelled with differing objects")
        return
    answers = pipeline.map("probe", Probe(model, layers), questions)
    rank = partial(rank_features, list(answers.shards), saes.folder, layers)
    pipeline.once("features", (saes.key, answers.key), rank)


def sharegpt4v_samples(pipeline: Pipeline) -> list[Sample]:
    config, splits = pipeline.config, pipeline.splits
    if config.sharegpt4v is None:
        return []
    found = load_sharegpt4v(
        config.sharegpt4v,
        roots=[
            config.sharegpt4v_images or config.sharegpt4v.parent,
            pipeline.data.resolve().parent,
        ],
        coco={sample.id: sample.path for sample in splits.train},
        held_out={sample.id for sample in splits.tune + splits.test},
    )
    say(
        f"ShareGPT4V: {len(found.samples):,} records, leaving out {found.absent:,} whose image "
        f"is absent and {found.held_out:,} whose image is kept for tuning or testing"
    )
    return found.samples


def probe_questions(pipeline: Pipeline) -> list[Sample]:
    config = pipeline.config
    images = pipeline.splits.train[: config.probe.images]
    asked = build_questions(images, "adversarial", config.probe.questions_per_image, config.seed)
    samples = []
    for (image, path), group in groupby(asked, lambda q: (q.image_id, q.question.path)):
        pairs = [(q.question.text, "Yes" if q.present else "No") for q in group]
        prompts, answers = zip(*pairs, strict=True)
        samples.append(Sample(image, path, answers, prompts=prompts))
    return samples


def main(config: Config) -> None:
    with Pipeline(config) as pipeline:
        sae_train(pipeline)
    print_summary(pipeline.run)


if __name__ == "__main__":
    script("sae-train")
