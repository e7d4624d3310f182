"""The tables that end a command."""

from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from unmirage.run import Run, Stage

_COLUMNS = {
    "chair_s": "CHAIR_S",
    "chair_i": "CHAIR_I",
    "chair_i_distinct": "distinct",
    "recall": "recall",
    "words": "words",
    "repetition": "repeats",
}


def console() -> Console:
    """Captions and paths stay text: nothing in them is read as markup."""
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 130
    return terminal


def print_summary(run: Run) -> None:
    table = Table("stage", "time", "outcome", box=box.SIMPLE_HEAD)
    for name, stage in run.stages().items():
        table.add_row(name, str(timedelta(seconds=round(stage.seconds))), _outcome(stage))
    console().print(table)
    print(f"The run is in {run.folder}")


def print_results(run: Run) -> None:
    methods = (run.folder / "results.json").read_json()["methods"]
    base = methods["base"]
    table = Table("method", *_COLUMNS.values(), "seconds", box=box.SIMPLE_HEAD)
    for name, scores in methods.items():
        cells = [f"{scores[key]:.1f}{_change(scores, key)}" for key in _COLUMNS]
        table.add_row(name, *cells, f"{scores['seconds']:.0f}")
    console().print(table)
    print(
        f"{base['captions']} test images; vocabulary: {base['vocabulary']}. "
        "In brackets, the 95% interval of the change from the base model."
    )
    if "tuned" in methods:
        print(_conclusion(methods["tuned"]))


def _conclusion(tuned: dict[str, Any]) -> str:
    if not tuned["recipe"]:
        return "No trial beat the base model within the constraints, so it is the tuned method."
    if all(tuned["change"][score]["high"] < 0 for score in ("chair_s", "chair_i_distinct")):
        return "The tuned method hallucinates less than the base model."
    return "These images do not show that the tuned method hallucinates less."


def _change(scores: dict[str, Any], key: str) -> str:
    span = scores.get("change", {}).get(key)
    return f"\n[{span['low']:+.1f}, {span['high']:+.1f}]" if span else ""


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
