#!/usr/bin/env python
"""Every stage, from images to a tuned and tested decoder."""

from unmirage.methods.names import check_name
from unmirage.run import Run
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.eval import evaluate
from unmirage.workflows.pipeline import Pipeline, say
from unmirage.workflows.reward_train import check_rewards, reward_train
from unmirage.workflows.sae_train import sae_train
from unmirage.workflows.summary import print_results, print_summary
from unmirage.workflows.tune import tune


def main(config: Config) -> Run:
    check_rewards(config)
    with Pipeline(config) as pipeline:
        config.head.layers_for(pipeline.depth)
        for name in config.methods:
            check_name(name, pipeline.layers)
        splits = pipeline.splits
        say(
            f"{len(splits.train):,} images to train on, {len(splits.tune):,} to tune on and "
            f"{len(splits.test):,} to test on; CHAIR's vocabulary: {pipeline.vocabulary.name}"
        )
        sae_train(pipeline)
        reward_train(pipeline)
        tune(pipeline)
        methods = evaluate(pipeline)
    print_summary(pipeline.run)
    print_results(methods)
    return pipeline.run


if __name__ == "__main__":
    script("run")
