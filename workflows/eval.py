#!/usr/bin/env python
"""Scores methods beside the base model and the controls: on the test split, or on a benchmark."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from unmirage.actors.tasks import Respond
from unmirage.errors import UnmirageError
from unmirage.methods import Recipe, learnt_from
from unmirage.methods.names import recipe_named
from unmirage.metrics.benchmark import Benchmark, load
from unmirage.metrics.captioning import Chair
from unmirage.metrics.chair import truth_of
from unmirage.metrics.vocabulary import Reader
from unmirage.metrics.yes_no import shifts
from unmirage.progress import say
from unmirage.report import gallery
from unmirage.report.page import write_report
from unmirage.results import Results, chair_table, costs
from unmirage.run import FORMAT, stage_name
from unmirage.samples import Question, Sample
from unmirage.workflows.cli import script
from unmirage.workflows.config import EvalConfig
from unmirage.workflows.pipeline import TRAINING, Pipeline
from unmirage.workflows.summary import print_results
from unmirage.workflows.unlabelled import judged
from unmirage.workflows.vti_train import vti_train

Answers = dict[str, dict[str, str]]
"""By method, and then by question."""


def evaluate(pipeline: Pipeline) -> Results:
    """CHAIR on the test split, by its labels or else by a model's."""
    splits = pipeline.held_out_splits
    questions = [Question(sample.id, sample.path, pipeline.model.prompt) for sample in splits.test]

    def score(answers: Answers) -> Results:
        reader: Reader
        if splits.labelled:
            reader = pipeline.vocabulary
            truth = {sample.id: truth_of(sample, pipeline.vocabulary) for sample in splits.test}
        else:
            truth, reader = judged(pipeline, "test-judge", splits.test, answers.values())
        gallery.keep(pipeline.run, splits.test, answers, truth, reader)
        return chair_table(answers, truth, reader)

    return compare(pipeline, "test", questions, score)


def load_benchmark(config: EvalConfig, images: Path) -> tuple[Benchmark[Any, Any], list[Question]]:
    if config.benchmark is None or config.truth is None:
        raise UnmirageError("--benchmark and --truth go together")
    benchmark = load(config.benchmark, config.truth, config)
    questions = benchmark.questions(images)
    if isinstance(benchmark, Chair):
        questions = [replace(question, text=config.prompt) for question in questions]
    return benchmark, questions


def evaluate_benchmark(pipeline: Pipeline, config: EvalConfig) -> Results:
    benchmark, questions = load_benchmark(config, pipeline.data_on_disk)
    truth = benchmark.source

    def score(answers: Answers) -> Results:
        if isinstance(benchmark, Chair):
            labels = benchmark.labels
            return chair_table(answers, labels.truth(answers["base"]), labels.vocabulary)
        table = {name: asdict(benchmark.score(texts)) for name, texts in answers.items()}
        if "yes_ratio" in table["base"]:
            return {name: table[name] | shifts(answers["base"], answers[name]) for name in table}
        return table

    # POPE's three files share their ids, so the benchmark's name alone would mix them up.
    variant = config.pope_kind if config.benchmark == "pope" and truth.is_dir() else None
    title = "-".join(filter(None, [config.benchmark, truth.resolve().stem, config.split, variant]))
    return compare(pipeline, title, questions, score, leave_out_seen=config.partial)


def compare(
    pipeline: Pipeline,
    title: str,
    questions: Sequence[Question],
    score: Callable[[Answers], Results],
    leave_out_seen: bool = False,
) -> Results:
    run, recipes = pipeline.run, recipes_of(pipeline)
    by_image = defaultdict(list)
    for question in questions:
        by_image[question.path].append(question)
    asked = {group[0].id: group for group in by_image.values()}
    samples = [
        Sample(key, qs[0].path, prompts=tuple(q.text for q in qs)) for key, qs in asked.items()
    ]
    if any(learnt_from(recipe, run) for recipe in recipes.values()):
        samples = pipeline.unseen(samples, (*TRAINING, "tune-base"), leave_out_seen)

    labels = {name: stage_name(f"{title}-{name}") for name in recipes}
    # The tuned method may be the base model, or one that was also asked for by name.
    firsts = {repr(recipe): name for name, recipe in reversed(recipes.items())}
    done = pipeline.map_all(
        {
            labels[name]: (Respond(pipeline.model, recipe, run), samples)
            for name, recipe in recipes.items()
            if firsts[repr(recipe)] == name
        }
    )
    stages = {name: done[labels[firsts[repr(recipe)]]] for name, recipe in recipes.items()}
    # An image may have been unreadable for only some of the methods.
    skipped = {image for stage in stages.values() for image in stage.summary["skipped"]}
    answers = {}
    for name, label in labels.items():
        rows = (row for row in stages[name].rows() if row["id"] not in skipped)
        answers[name] = {asked[row["id"]][row["turn"]].id: row["text"] for row in rows}
        lines = (json.dumps({"id": key, "answer": text}) for key, text in answers[name].items())
        (run.folder / "answers" / f"{label}.jsonl").write("\n".join([*lines, ""]).encode())

    methods = {
        name: scores | costs(stages[name]) | {"recipe": recipes[name]}
        for name, scores in score(answers).items()
    }
    if len(dtypes := {dtype for method in methods.values() for dtype in method["dtype"]}) > 1:
        raise UnmirageError(f"these answers mix {' and '.join(sorted(dtypes))}: choose a --dtype")
    results = {"format": FORMAT, "methods": methods, "settings": asdict(pipeline.model)}
    file = "results.json" if title == "test" else f"results-{title}.json"
    (run.folder / file).write_json(results | {"ids": list(answers["base"])})
    say(f"The report is {write_report(run)}")
    return methods


def recipes_of(pipeline: Pipeline) -> dict[str, Recipe]:
    """The base model, the run's tuned method if it has one, those asked for, and the controls."""
    run, names = pipeline.run, pipeline.config.methods
    tuned = ["tuned"] if "search" in run.stages() else []
    recipes = {name: recipe_named(name, run) for name in ["base", *tuned, *names]}
    for name, recipe in list(recipes.items()):
        if "vti" in recipe:
            vti_train(pipeline)
        learnt_from(recipe, run)
        if "save" in recipe and recipe["save"].get("mode") != "reconstruct":
            control = recipe["save"] | {"random_seed": pipeline.config.seed}
            recipes[f"{name}-random"] = recipe | {"save": control}
            if control.get("mode") == "clamp":
                plain = recipe["save"] | {"mode": "reconstruct"}
                recipes[f"{name}-reconstruct"] = recipe | {"save": plain}
    return recipes


def main(config: EvalConfig) -> None:
    on_benchmark = config.benchmark or config.truth
    with Pipeline(config, learning=False) as pipeline:
        methods = evaluate_benchmark(pipeline, config) if on_benchmark else evaluate(pipeline)
    print_results(methods)
    print(f"The results are in {pipeline.run.folder}")


if __name__ == "__main__":
    script("eval")
