"""The tables that end a command."""

from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from unmirage.run import Run, Stage

_CHAIR = {
    "chair_s": "CHAIR_S",
    "chair_i": "CHAIR_I",
    "chair_i_distinct": "distinct",
    "recall": "recall",
    "words": "words",
    "repetition": "repeats",
}
_COSTS = {
    "tokens": "tokens",
    "decoded_tokens": "decoded",
    "cut_off": "% cut off",
    "seconds": "seconds",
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


def print_results(methods: dict[str, dict[str, Any]]) -> None:
    base = methods["base"]
    paired = "chair_s" in base
    columns = _CHAIR if paired else {k: k for k, v in base.items() if isinstance(v, float | int)}
    columns = {k: v for k, v in columns.items() if k not in _COSTS} | _COSTS
    table = Table("method", *columns.values(), box=box.SIMPLE_HEAD)
    for name, scores in methods.items():
        table.add_row(name, *(_cell(scores, key) for key in columns))
        if control := scores.get("length_matched"):
            table.add_row("  base, as short", *(_cell(control, key) for key in columns))
    console().print(table)
    if paired:
        print(
            f"{base['captions']} images; vocabulary: {base['vocabulary']}. "
            "In brackets, the 95% interval of the change from the base model."
        )
    if paired and "tuned" in methods:
        print(_conclusion(methods["tuned"]))


def _conclusion(tuned: dict[str, Any]) -> str:
    if not tuned["recipe"]:
        return "No trial beat the base model within the constraints, so it is the tuned method."
    if all(tuned["change"][score]["high"] < 0 for score in ("chair_s", "chair_i_distinct")):
        return "The tuned method hallucinates less than the base model."
    return "These images do not show that the tuned method hallucinates less."


def _cell(scores: dict[str, Any], key: str) -> str:
    value = scores.get(key, "")
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    span = scores.get("change", {}).get(key)
    return f"{text}\n[{span['low']:+.1f}, {span['high']:+.1f}]" if span else text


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
