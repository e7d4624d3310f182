"""The tables that end a command."""

from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from unmirage.results import Results
from unmirage.run import Run, Stage

_CHAIR = {
    "chair_s": "CHAIR_S",
    "chair_i": "CHAIR_I",
    "chair_i_distinct": "distinct",
    "recall": "recall",
    "words": "words",
    "repetition": "repeats",
}
_INTERVALS = ("chair_s", "chair_i", "chair_i_distinct", "recall")
_COSTS = {"tokens": "tokens", "cut_off": "% cut", "seconds": "seconds"}
_UNSHOWN = "decoded_tokens", "broken"


def console() -> Console:
    """Captions and paths stay text: nothing in them is read as markup."""
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 130
    return terminal


def print_summary(run: Run) -> None:
    table = Table("stage", "time", "outcome", box=box.SIMPLE_HEAD)
    for name, stage in run.stages().items():
        if stage.done:
            table.add_row(name, str(timedelta(seconds=round(stage.seconds))), _outcome(stage))
    console().print(table)
    print(f"The run is in {run.folder}")


def print_results(methods: Results) -> None:
    base = methods["base"]
    if "chair_s" not in base:
        numbers = [key for key, value in base.items() if isinstance(value, float | int)]
        _print_table(methods, {key: key for key in numbers if key not in _UNSHOWN} | _COSTS)
        return
    rows = {}
    for name, scores in methods.items():
        rows[name] = scores
        if scores["recipe"]:
            rows[f"base as short as {name}"] = scores["length_matched"]
    _print_table(rows, _CHAIR | _COSTS)
    if changes := {name: scores["change"] for name, scores in methods.items() if scores["recipe"]}:
        print("The change from the base model, as a 95% interval:")
        _print_table(changes, {key: _CHAIR[key] for key in _INTERVALS})
    print(f"{base['captions']} images; vocabulary: {base['vocabulary']}.")
    if "tuned" in methods:
        print(_conclusion(methods["tuned"]))


def _print_table(rows: Results, columns: dict[str, str]) -> None:
    table = Table("method", *columns.values(), box=box.SIMPLE_HEAD, padding=0)
    for name, values in rows.items():
        table.add_row(name, *(_cell(values.get(key, "")) for key in columns))
    console().print(table)


def _conclusion(tuned: dict[str, Any]) -> str:
    if not tuned["recipe"]:
        return "No trial beat the base model within the constraints, so it is the tuned method."
    if all(tuned["change"][score]["high"] < 0 for score in ("chair_s", "chair_i_distinct")):
        return "The tuned method hallucinates less than the base model."
    return "These images do not show that the tuned method hallucinates less."


def _cell(value: object) -> str:
    match value:
        case {"low": low, "high": high}:
            return f"{low:+.1f} to {high:+.1f} "
        case float():
            return f"{value:.1f}"
    return str(value)


def _outcome(stage: Stage) -> str:
    match stage.name, stage.summary:
        case "sae", {"layers": layers}:
            return "held-out FVU " + ", ".join(f"{m['fvu']:.2f} at {n}" for n, m in layers.items())
        case "features", {"layers": layers, "accuracy": accuracy}:
            layer, best = max(layers.items(), key=lambda item: item[1]["scores"][0])
            found = f"feature {best['grounded'][0]} at {layer} separates by {best['scores'][0]:.2f}"
            return f"{accuracy:.0%} of answers right; {found}"
        case "reward", {"auroc": float(trained), "untuned_auroc": float(untuned)}:
            return f"AUROC on held-out self-labels {trained:.2f}, untuned {untuned:.2f}"
        case "head", {"auroc": float(trained), "things": things}:
            return f"AUROC on held-out self-labels {trained:.2f}, from {things:,} nouns"
        case "search", {"trials": trials, "recipes": {"tuned": tuned}}:
            parts = (
                f"{name} ({', '.join(f'{key} {value}' for key, value in settings.items())})"
                for name, settings in tuned.items()
            )
            return f"best of {len(trials) - 1} trials: {' + '.join(parts) or 'the base model'}"
        case _, {"images": images, "shards": shards, "skipped": skipped}:
            lost = f", {len(skipped)} skipped" if skipped else ""
            return f"{images:,} images{lost}, {sum(shards.values()):,} rows"
    return ""
