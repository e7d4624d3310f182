"""The tables that end a command."""

from datetime import timedelta

from rich import box
from rich.console import Console
from rich.table import Table

from unmirage.methods.names import name_of
from unmirage.report import tables
from unmirage.results import Results
from unmirage.run import Run, Stage


def console() -> Console:
    """Captions and paths stay text: nothing in them is read as markup."""
    terminal = Console(markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = 130
    return terminal


def print_table(content: tables.Table) -> None:
    table = Table(*content.header, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for column in table.columns:
        column.overflow = "fold"
    for row in content.rows:
        table.add_row(*row)
    console().print(table)


def print_summary(run: Run) -> None:
    rows = [
        [name, str(timedelta(seconds=round(stage.seconds))), _outcome(stage)]
        for name, stage in run.stages().items()
        if stage.done
    ]
    print_table(tables.Table(["stage", "time", "outcome"], rows))
    print(f"The run is in {run.folder}")


def print_front(run: Run) -> None:
    if front := (search := run.finished("search").summary).get("front"):
        print("The search's front, on the tune split. --method takes these names:")
        print_table(tables.trials(search, front))


def print_results(methods: Results) -> None:
    print_table(tables.scores(methods))
    if "chair_s" not in (base := methods["base"]):
        return
    if (changes := tables.changes(methods)).rows:
        print("The change from the base model, as a 95% interval:")
        print_table(changes)
    print(f"{base['captions']} images; vocabulary: {base['vocabulary']}.")
    if "tuned" in methods:
        print(tables.conclusion(methods["tuned"]))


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
            return f"best of {len(trials) - 1} trials: {name_of(tuned)}"
        case "search", {"recipes": {"tuned": tuned}}:
            return name_of(tuned)
        case _, {"images": images, "shards": shards, "skipped": skipped}:
            lost = f", {len(skipped)} skipped" if skipped else ""
            return f"{images:,} images{lost}, {sum(shards.values()):,} rows"
    return ""
