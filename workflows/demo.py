"""Every stage on the built-in sample, and its captions before and after."""

from dataclasses import replace

from rich.table import Table

from unmirage.datasets.builtin import write_sample
from unmirage.storage import cache_folder
from unmirage.workflows import run
from unmirage.workflows.config import DemoConfig
from unmirage.workflows.summary import console


def main(config: DemoConfig) -> None:
    write_sample(sample := cache_folder() / "sample")
    finished = run.main(replace(config, data=config.data or str(sample)))

    results = (finished.folder / "results.json").read_json()["methods"]
    # On five images the search often keeps the base model, which would leave nothing to compare.
    guarded = next((name for name, method in results.items() if method["recipe"]), "tuned")
    before, after = (finished.finished(results[name]["stage"]).rows() for name in ("base", guarded))
    table = Table("image", "before: base", f"after: {guarded}", show_lines=True)
    for base, tuned in zip(before, after, strict=True):
        table.add_row(base["id"], base["text"], tuned["text"])
    console().print(table)
    print(f"The report is {finished.folder / 'report.html'}")
    print(f"The images are in {sample / 'test'}. They are too few to be evidence of anything.")
