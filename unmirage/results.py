"""Every method beside the base model, on the same questions."""

from collections.abc import Mapping
from dataclasses import asdict
from statistics import fmean
from typing import Any

from unmirage.metrics.chair import beside_base, tally
from unmirage.metrics.vocabulary import Reader
from unmirage.reward.phases import is_broken
from unmirage.run import Stage

Results = dict[str, dict[str, Any]]
"""Each method's figures, by its name."""


def chair_table(
    captions: Mapping[str, Mapping[str, str]],
    truth: Mapping[str, frozenset[str]],
    vocabulary: Reader,
) -> Results:
    """`captions` go by method, "base" among them, and then by image."""
    table = {name: asdict(tally(t, truth, vocabulary).scores()) for name, t in captions.items()}
    for name in table.keys() - {"base"}:
        found = asdict(beside_base(captions[name], captions["base"], truth, vocabulary))
        table[name] |= {
            "change": found["difference"],
            "wilcoxon": found["wilcoxon_p"],
            "length_matched": found["base_cut_to_length"],
        }
    return table


def captions_of(stage: Stage) -> dict[str, str]:
    return {row["id"]: row["text"] for row in stage.rows()}


def costs(stage: Stage) -> dict[str, Any]:
    """Time leaves out the vision tower, which the first method would pay for all the others."""
    rows, notes = stage.rows(), stage.summary["notes"]
    return {
        "stage": stage.name,
        "seconds": sum(note["seconds"] for note in notes),
        "tokens": fmean(len(row["tokens"]) for row in rows),
        "decoded_tokens": fmean(row["decoded"] for row in rows),
        "cut_off": 100 * fmean(row["cut_off"] for row in rows),
        "broken": 100 * fmean(is_broken(row["text"], row["cut_off"]) for row in rows),
        "dtype": sorted({note["precision"] for note in notes}),
        "batch_size": sorted({note["batch_size"] for note in notes}),
    }
