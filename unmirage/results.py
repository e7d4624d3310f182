"""The CHAIR table of a run: every method beside the base model, on the same images."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from unmirage.metrics.chair import compare, cut_to_length, tally, truth_of, wilcoxon
from unmirage.metrics.vocabulary import Vocabulary
from unmirage.run import FORMAT, Stage
from unmirage.samples import Sample


def chair_results(
    stages: Mapping[str, Stage],
    recipes: Mapping[str, Any],
    samples: Sequence[Sample],
    vocabulary: Vocabulary,
) -> dict[str, Any]:
    """`stages` hold each method's captions, "base" among them."""
    captions = {name: {r["id"]: r["text"] for r in stage.rows()} for name, stage in stages.items()}
    if "tuned" in captions:
        captions["length-matched"] = cut_to_length(captions["base"], captions["tuned"])
    truth = {sample.id: truth_of(sample, vocabulary) for sample in samples}
    tallies = {name: tally(texts, truth, vocabulary) for name, texts in captions.items()}

    methods = {}
    for name, counts in tallies.items():
        methods[name] = asdict(counts.scores()) | costs(stages.get(name, stages["base"]))
        methods[name]["recipe"] = recipes.get(name, {})
        if name != "base":
            intervals = compare(counts, tallies["base"])
            methods[name]["change"] = {score: asdict(span) for score, span in intervals.items()}
            methods[name]["wilcoxon"] = wilcoxon(counts, tallies["base"])
    return {"format": FORMAT, "methods": methods, "images": list(captions["base"])}


def costs(stage: Stage) -> dict[str, Any]:
    """Time leaves out the vision tower, which the first method would pay for all the others."""
    rows, notes = stage.rows(), stage.summary["notes"]
    return {
        "stage": stage.name,
        "seconds": sum(note["seconds"] for note in notes),
        "tokens": fmean(len(row["tokens"]) for row in rows),
        "decoded_tokens": fmean(row["decoded"] for row in rows),
        "cut_off": 100 * fmean(row["cut_off"] for row in rows),
        "precision": sorted({note["precision"] for note in notes}),
        "batch_size": sorted({note["batch_size"] for note in notes}),
    }
