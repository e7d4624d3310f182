#!/usr/bin/env python
"""Scores the tuned method, the base model and the controls on the test split."""

from dataclasses import asdict

from unmirage.actors.tasks import Respond
from unmirage.methods import Recipe, recipe_named
from unmirage.results import chair_results
from unmirage.workflows.cli import script
from unmirage.workflows.config import Config
from unmirage.workflows.pipeline import Pipeline
from unmirage.workflows.summary import print_results, print_summary


def evaluate(pipeline: Pipeline) -> None:
    run, samples, vocabulary = pipeline.run, pipeline.splits.test, pipeline.vocabulary
    tuned = recipe_named("tuned", run)
    recipes: dict[str, Recipe] = {"base": {}, "tuned": tuned}
    if "save" in tuned:
        control = tuned["save"] | {"random_seed": pipeline.config.seed}
        recipes["random"] = tuned | {"save": control}

    stages = {
        name: pipeline.map(f"test-{name}", Respond(pipeline.model, recipe, run), samples)
        for name, recipe in recipes.items()
        if recipe or name == "base"
    }
    stages.setdefault("tuned", stages["base"])
    results = chair_results(stages, recipes, samples, vocabulary)
    (run.folder / "results.json").write_json(results | {"settings": asdict(pipeline.model)})


def main(config: Config) -> None:
    with Pipeline(config) as pipeline:
        evaluate(pipeline)
    print_summary(pipeline.run)
    print_results(pipeline.run)


if __name__ == "__main__":
    script("eval")
