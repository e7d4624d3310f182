#!/usr/bin/env python
"""PSRD: have the model caption and label its own phases, and fit the CLIP reward to them."""

from functools import partial

from unmirage.actors.embed import Embed
from unmirage.actors.tasks import Elicit
from unmirage.reward.clip import require_backbone
from unmirage.reward.train import RewardLearner
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.summary import print_summary


def reward_train(pipeline: Pipeline) -> None:
    config, images = pipeline.config, pipeline.splits.train

    labels = pipeline.map("labels", Elicit(pipeline.model, config.elicit), images)
    vectors = pipeline.map(
        "embeddings", Embed(labels, config.reward.backbone, config.device), images
    )
    learner = partial(RewardLearner, list(vectors.shards), config.reward, config.seed)
    pipeline.fit("reward", learner, (vectors.key, config.reward))


def main(config: Config) -> None:
    require_backbone(config.reward.backbone)
    with Pipeline(config) as pipeline:
        reward_train(pipeline)
    print_summary(pipeline.run)


if __name__ == "__main__":
    script("reward-train")
