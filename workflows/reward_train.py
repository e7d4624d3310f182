#!/usr/bin/env python
"""PSRD: have the model label what it wrote, and fit the CLIP and residual rewards to that."""

from functools import partial

from unmirage.actors.embed import Embed
from unmirage.actors.tasks import Elicit, LabelThings
from unmirage.errors import UnmirageError
from unmirage.reward.clip import require_backbone
from unmirage.reward.head import HeadLearner
from unmirage.reward.phases import load_parser
from unmirage.reward.train import RewardLearner
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.stages import Jobs
from unmirage.workflows.summary import print_summary


def reward_train(pipeline: Pipeline) -> None:
    config, model, images = pipeline.config, pipeline.model, pipeline.splits.train
    layers = config.head.layers_for(pipeline.depth)
    jobs: Jobs = {}
    if trains("residual", config):
        jobs["objects"] = LabelThings(model, layers), images
    if trains("clip", config):
        jobs["labels"] = Elicit(model, config.elicit), images
    saes = pipeline.run.finished("sae") if config.head.latents else None
    if saes and not set(map(str, layers)) <= saes.summary["layers"].keys():
        raise UnmirageError("--head.latents needs each of --head.layers among --record.layers")
    done = pipeline.map_all(jobs)

    if things := done.get("objects"):
        inputs = list(things.shards), layers, saes.folder if saes else None
        learner = partial(HeadLearner, *inputs, config.head, config.seed)
        pipeline.fit("head", learner, (things.key, saes and saes.key, config.head))
    if labels := done.get("labels"):
        embed = Embed(labels, config.reward.backbone, config.device)
        vectors = pipeline.map("embeddings", embed, images)
        adapters = partial(RewardLearner, list(vectors.shards), config.reward, config.seed)
        pipeline.fit("reward", adapters, (vectors.key, config.reward))


def trains(reward: str, config: Config) -> bool:
    return reward in config.rewards or not config.rewards


def check_rewards(config: Config) -> None:
    """Refuses, before any stage starts, what would fail only in a late one."""
    if trains("clip", config):
        require_backbone(config.reward.backbone)
        if config.elicit.parser:
            load_parser(config.elicit.parser)


def main(config: Config) -> None:
    check_rewards(config)
    with Pipeline(config) as pipeline:
        reward_train(pipeline)
    print_summary(pipeline.run)


if __name__ == "__main__":
    script("reward-train")
