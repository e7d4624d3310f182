#!/usr/bin/env python
"""Searches layer, feature, α and τ against CHAIR on the tune split."""

from typing import Any

from unmirage.methods import DEFAULT_REWARDS
from unmirage.methods.kit import has_learnt
from unmirage.metrics.chair import truth_of
from unmirage.progress import say
from unmirage.results import captions_of, costs
from unmirage.run import Run
from unmirage.storage import Place
from unmirage.tune.search import search
from unmirage.tune.space import Space
from unmirage.tune.trial import Study
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.summary import print_front, print_summary
from unmirage.workflows.unlabelled import calibrate
from unmirage.workflows.vti_train import vti_train


def tune(pipeline: Pipeline) -> None:
    if not pipeline.held_out_splits.labelled:
        calibrate(pipeline)
        return
    config, run, vocabulary = pipeline.config, pipeline.run, pipeline.vocabulary
    methods = config.search.methods or learnt_methods(run)
    if any("vti" in method for method in methods):
        vti_train(pipeline)
    space = Space.of(config.search, methods, run)
    learnt = space.learnt()

    captions = captions_of(base := pipeline.tune_base)
    samples = [sample for sample in pipeline.tune_images if sample.id in captions]

    def work(_: Place) -> dict[str, Any]:
        folder, trials = run.stage("trials", base.key).folder, config.search.most_trials
        study = Study(pipeline.model, config.search, space, samples, captions, vocabulary, folder)
        with pipeline.meter.showing("search", trials and trials * len(samples), "images"):
            found = search(
                study, costs(base)["seconds"], config.seed, pipeline.crew, pipeline.meter
            )
        return found | {"learnt_from": learnt}

    truth = [sorted(truth_of(sample, vocabulary)) for sample in samples]
    scoring = truth, [[m.category for m in vocabulary.mentions(text)] for text in captions.values()]
    causes = learnt, base.key, methods, space.axes, config.search, config.seed, scoring
    for failure in pipeline.once("search", causes, work).summary["failures"]:
        say(f"the trial of {failure['recipe']} failed: {failure['error']}")


def learnt_methods(run: Run) -> tuple[str, ...]:
    """Each method that the run has what it needs for, and SAVE with each of the others."""
    retrying = [name for name, reward in DEFAULT_REWARDS.items() if has_learnt(run, reward)]
    steered = ["save", *(f"save+{name}" for name in retrying)] if "features" in run.stages() else []
    return (*retrying, *steered) or ("save",)


def main(config: Config) -> None:
    with Pipeline(config) as pipeline:
        tune(pipeline)
    print_summary(pipeline.run)
    print_front(pipeline.run)


if __name__ == "__main__":
    script("tune")
