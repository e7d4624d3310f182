#!/usr/bin/env python
"""Searches layer, α and τ against CHAIR on the tune split."""

from typing import Any

from unmirage.actors.tasks import Respond
from unmirage.metrics.chair import truth_of
from unmirage.sae.probe import SECTIONS
from unmirage.storage import Place
from unmirage.tune.search import search
from unmirage.tune.space import Space
from unmirage.tune.trial import Study
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import TRAINING, Pipeline, say
from unmirage.workflows.summary import print_summary

_REWARDS = {"guard": "head", "psrd": "reward"}
"""The stage that each retrying method takes its reward from."""


def tune(pipeline: Pipeline) -> None:
    config, run, vocabulary = pipeline.config, pipeline.run, pipeline.vocabulary
    features = run.finished("features")
    trained = {name: stage for name, stage in _REWARDS.items() if stage in run.stages()} or _REWARDS
    rewards = {name: run.finished(stage) for name, stage in trained.items()}
    learnt = [stage.key for stage in (features, *rewards.values())]
    layers = tuple(map(int, features.summary["layers"]))
    scores = tuple(score for score, section in SECTIONS.items() if section in features.summary)
    percentiles = {name: stage.summary["percentiles"] for name, stage in rewards.items()}
    space = Space(config.search, layers, scores, percentiles)

    images = pipeline.unseen(pipeline.splits.tune, TRAINING)
    base = pipeline.map("tune-base", Respond(pipeline.model, {}), images)
    captions = {row["id"]: row["text"] for row in base.rows()}
    samples = [sample for sample in images if sample.id in captions]

    def work(folder: Place) -> dict[str, Any]:
        study = Study(pipeline.model, run, space, samples, captions, vocabulary, folder)
        with pipeline.meter.showing("search", config.search.trials * len(samples), "images"):
            found = search(study, config.seed, pipeline.crew, pipeline.meter)
        return found | {"learnt_from": learnt}

    truth = [sorted(truth_of(sample, vocabulary)) for sample in samples]
    scoring = truth, [[m.category for m in vocabulary.mentions(text)] for text in captions.values()]
    stage = pipeline.once("search", (learnt, base.key, space, config.seed, scoring), work)
    for failure in stage.summary["failures"]:
        say(f"the trial of {failure['recipe']} failed: {failure['error']}")


def main(config: Config) -> None:
    with Pipeline(config) as pipeline:
        tune(pipeline)
    print_summary(pipeline.run)


if __name__ == "__main__":
    script("tune")
