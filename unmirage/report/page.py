"""RUN/report.html: one page with no scripts and nothing to fetch, and its tables as files."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from unmirage import provenance
from unmirage.errors import UnmirageError
from unmirage.methods.names import name_of
from unmirage.metrics.model_labelled import MARK
from unmirage.report import charts, gallery, tables
from unmirage.results import Results
from unmirage.run import Run, read_versioned
from unmirage.storage import Place

_FEW_IMAGES = 50
_MEANINGS = {
    "chair_s": "captions with an error",
    "chair_i": "mentions that are false",
    "chair_i_distinct": "objects that are false",
    "recall": "true objects mentioned",
}
_GROUPS = {
    (True, False): "Mended: only the base caption has a false object",
    (False, True): "Made worse: only the new caption has one",
    (True, True): "Both have one",
    (False, False): "Neither has one",
}


@dataclass(frozen=True)
class Headline:
    title: str
    meaning: str
    before: float
    after: float
    low: float
    high: float
    """Of the change's 95% interval."""
    higher_is_better: bool

    @property
    def verdict(self) -> str:
        if self.low <= 0 <= self.high:
            return "unclear"
        return "better" if (self.low > 0) == self.higher_is_better else "worse"


def write_report(run: Run) -> Place:
    files = run.folder.names("results*.json")
    results = {f.removesuffix(".json"): read_versioned(run.folder / f)["methods"] for f in files}
    if not results:
        raise UnmirageError(f"{run.folder} has no results yet: run `unmirage eval`")
    for name, methods in results.items():
        (run.folder / f"{name}.md").write(tables.scores(methods, True).markdown().encode())
        (run.folder / f"{name}.csv").write(tables.numbers(methods).csv().encode("utf-8-sig"))

    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"base64": lambda data: b64encode(data).decode(), "yaml": yaml.safe_dump}
    test = results.pop("results", None)
    page = templates.get_template("page.html").render(
        model=run.settings,
        test=test and _test(run, test),
        benchmarks={n.removeprefix("results-"): tables.scores(m, True) for n, m in results.items()},
        search=_search(run),
        curves=list(charts.curves(run)),
        analyses=list(charts.analyses(run)),
        commands=provenance.commands(run),
    )
    (file := run.folder / "report.html").write(page.encode())
    return file


def _test(run: Run, methods: Results) -> dict[str, Any]:
    base, changed = methods["base"], [name for name, row in methods.items() if row["recipe"]]
    shown = changed[0] if changed else None
    return {
        "conclusion": tables.conclusion(methods["tuned"]) if "tuned" in methods else None,
        "images": base["captions"],
        "too_few": base["captions"] < _FEW_IMAGES,
        "vocabulary": base["vocabulary"],
        "model_labelled": MARK in base["vocabulary"],
        "shown": shown,
        "recipe": shown and name_of(methods[shown]["recipe"]),
        "headlines": _headlines(base, methods[shown]) if shown else [],
        "table": tables.scores(methods, intervals=True),
        "groups": _groups(gallery.exhibits(run, methods, shown or "base")),
    }


def _headlines(base: dict[str, Any], row: dict[str, Any]) -> list[Headline]:
    return [
        Headline(
            tables.CHAIR[key],
            meaning,
            base[key],
            row[key],
            **row["change"][key],
            higher_is_better=key == "recall",
        )
        for key, meaning in _MEANINGS.items()
    ]


def _groups(exhibits: Iterable[gallery.Exhibit]) -> dict[str, list[gallery.Exhibit]]:
    groups: dict[str, list[gallery.Exhibit]] = {title: [] for title in _GROUPS.values()}
    for exhibit in exhibits:
        groups[_GROUPS[exhibit.before.wrong, exhibit.after.wrong]].append(exhibit)
    return {title: members for title, members in groups.items() if members}


def _search(run: Run) -> dict[str, Any] | None:
    stage = run.stages().get("search")
    if not (stage and stage.done and "trials" in (summary := stage.summary)):
        return None
    return {
        "table": tables.trials(summary, range(len(summary["trials"]))),
        "front": [f"trial-{index}" for index in summary.get("front", ())],
        "charts": list(charts.front(summary)),
        "failures": summary["failures"],
    }
