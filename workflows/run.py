#!/usr/bin/env python
"""Every stage, from images to a tuned and tested decoder."""

import re
from dataclasses import replace

from unmirage.methods.names import check_name
from unmirage.progress import say
from unmirage.run import Run
from unmirage.tune.space import axes_of
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.eval import evaluate
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.reward_train import check_rewards, reward_train
from unmirage.workflows.sae_train import sae_train
from unmirage.workflows.summary import print_front, print_results, print_summary
from unmirage.workflows.tune import tune
from unmirage.workflows.unlabelled import checked_judge


def main(config: Config) -> Run:
    search = config.search
    axes = axes_of(search, (*search.methods, *search.space))
    named = set(re.findall(r"\w+", f"{config.methods} {search.methods} {axes}"))
    # CLIP's labels take longer than all other training, so they wait until something reads them.
    if not config.rewards:
        uses_clip = named & {"psrd", "clip", "untuned"}
        config = replace(config, rewards=("residual", "clip") if uses_clip else ("residual",))
    check_rewards(config)
    with Pipeline(config) as pipeline:
        check_inputs(pipeline)
        if not pipeline.splits.labelled:
            say("residuals, sae, probe, features: skipped, as SAVE's probe needs labels")
        elif "save" in named or config.head.latents or not search.methods:
            sae_train(pipeline)
        reward_train(pipeline)
        tune(pipeline)
        methods = evaluate(pipeline)
    print_summary(pipeline.run)
    print_front(pipeline.run)
    print_results(methods)
    return pipeline.run


def check_inputs(pipeline: Pipeline) -> None:
    pipeline.config.head.layers_for(pipeline.depth)
    for name in pipeline.config.methods:
        check_name(name, pipeline.layers)
    splits = pipeline.held_out_splits
    if splits.labelled:
        scored_by = f"CHAIR's vocabulary: {pipeline.vocabulary.name}"
    else:
        scored_by = f"scores will be model-labelled, by {checked_judge(pipeline).name}"
    say(
        f"{len(splits.train):,} images to train on, {len(splits.tune):,} to tune on and "
        f"{len(splits.test):,} to test on; {scored_by}"
    )


if __name__ == "__main__":
    script("run")
