#!/usr/bin/env python
"""SAVE: record residuals, fit an SAE for each layer, and probe for the features to steer along."""

from dataclasses import replace
from functools import partial

from unmirage.actors.stream import Stream
from unmirage.actors.tasks import Probe, Record
from unmirage.datasets import probes
from unmirage.datasets.sharegpt4v import load_sharegpt4v
from unmirage.datasets.splits import choose, describe
from unmirage.progress import say
from unmirage.run import Stage
from unmirage.sae.probe import SECTIONS, rank_features
from unmirage.sae.shards import Activations
from unmirage.sae.train import SaeLearner
from unmirage.samples import Sample
from unmirage.storage import Place
from unmirage.workflows.budget import within_budget
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.stages import Jobs
from unmirage.workflows.summary import print_summary


def sae_train(pipeline: Pipeline) -> None:
    config, model, layers = pipeline.config, pipeline.model, pipeline.layers
    samples = pipeline.splits.train + sharegpt4v_samples(pipeline)
    record = Record(model, replace(config.record, layers=layers))
    questions = probe_questions(pipeline)
    probe: Jobs = {"probe": (Probe(model, layers, config.probe.at == "answer"), questions)}
    probe = probe if questions else {}

    if config.record.stream:
        saes, done = stream(pipeline, record, samples), pipeline.map_all(probe)
    else:
        done = pipeline.map_all(
            {"residuals": (record, within_budget(pipeline, record, samples)), **probe}
        )
        data = Activations(done["residuals"].shards)
        learner = partial(SaeLearner, data, layers, config.sae, config.seed)
        saes = pipeline.fit("sae", learner, (done["residuals"].key, config.sae))

    if not questions:
        say("probe and features: skipped, as they need images labelled with differing objects")
        return
    rank = partial(rank_features, list(done["probe"].shards), saes.folder, layers)
    pipeline.once("features", (saes.key, done["probe"].key, SECTIONS), rank)


def stream(pipeline: Pipeline, record: Record, samples: list[Sample]) -> Stage:
    config, (recorders, trainers) = pipeline.config, pipeline.crew.split()
    assert config.record.tokens is not None
    data = Stream(record, choose(samples, None, config.seed), config.record.tokens, recorders)
    learner = partial(SaeLearner, data, pipeline.layers, replace(config.sae, epochs=1), config.seed)
    causes = record.causes(), describe(samples), data.rows, config.sae
    pipeline.note_seen("streamed", samples)
    return pipeline.fit("sae", learner, causes, trainers)


def sharegpt4v_samples(pipeline: Pipeline) -> list[Sample]:
    config, splits = pipeline.config, pipeline.splits
    if config.sharegpt4v is None:
        return []
    found = load_sharegpt4v(
        Place.at(config.sharegpt4v).on_disk(),
        roots=[
            Place.at(config.sharegpt4v_images or Place.at(config.sharegpt4v).parent),
            pipeline.data.parent,
        ],
        coco={sample.id: sample.path for sample in splits.train},
        held_out={sample.id for sample in splits.tune + splits.test},
        sources=config.sharegpt4v_sources,
    )
    say(
        f"ShareGPT4V: {len(found.samples):,} records, leaving out {found.absent:,} whose image "
        f"is absent and {found.held_out:,} whose image is kept for tuning or testing"
    )
    return found.samples


def probe_questions(pipeline: Pipeline) -> list[Sample]:
    config, splits = pipeline.config, pipeline.splits
    if config.probe.questions is None:
        return probes.from_labels(splits.train, config.probe, config.seed)
    held_out = {sample.id for sample in splits.tune + splits.test}
    return probes.from_file(config.probe, pipeline.data.uri, held_out, config.seed)


def main(config: Config) -> None:
    with Pipeline(config) as pipeline:
        sae_train(pipeline)
    print_summary(pipeline.run)


if __name__ == "__main__":
    script("sae-train")
