"""Results as rows of text, whatever shows them."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unmirage.methods.names import name_of
from unmirage.results import Results

CHAIR = {
    "chair_s": "CHAIR_S",
    "chair_i": "CHAIR_I",
    "chair_i_distinct": "distinct",
    "recall": "recall",
    "words": "words",
    "repetition": "repeats",
}
WITH_INTERVALS = "chair_s", "chair_i", "chair_i_distinct", "recall"
_COSTS = {"tokens": "tokens", "cut_off": "% cut", "seconds": "seconds"}
_UNSHOWN = "decoded_tokens", "broken"
_FORMULA = re.compile(r"[=+\-@\t\r](?![\d.]+$)")


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, rows: Results, columns: Mapping[str, str], first: str = "method") -> "Table":
        cells = [[name, *(cell(row.get(key)) for key in columns)] for name, row in rows.items()]
        return cls([first, *columns.values()], cells)

    def markdown(self) -> str:
        rows = [[re.sub(r"[\\|<*`\[]", r"\\\g<0>", text) for text in row] for row in self.rows]
        lines = [self.header, ["---"] * len(self.header), *rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def csv(self) -> str:
        """A spreadsheet would run a cell that starts like a formula, unless a quote leads it."""
        rows = ([f"'{c}" if _FORMULA.match(c) else c for c in row] for row in self.rows)
        csv.writer(text := io.StringIO()).writerows([self.header, *rows])
        return text.getvalue()


def cell(value: object) -> str:
    match value:
        case {"low": low, "high": high}:
            return f"{low:+.1f} to {high:+.1f}"
        case [score, interval] if interval:
            return f"{cell(score)} ({cell(interval)})"
        case [score, _]:
            return cell(score)
        case float():
            return f"{value:.1f}"
    return "" if value is None else str(value)


def scores(methods: Results, intervals: bool = False) -> Table:
    """With `intervals`, each CHAIR score is followed by its change from the base model."""
    if "chair_s" not in (base := methods["base"]):
        numbers = [key for key, value in base.items() if isinstance(value, float | int)]
        return Table.of(methods, {key: key for key in numbers if key not in _UNSHOWN} | _COSTS)
    rows = {}
    for name, row in methods.items():
        changes = row.get("change", {}) if intervals and row["recipe"] else {}
        rows[name] = row | {key: [row[key], changes.get(key)] for key in WITH_INTERVALS}
        if row["recipe"] and (name == "tuned" or row["words"] < 0.95 * base["words"]):
            rows[f"base as short as {name}"] = row["length_matched"]
    return Table.of(rows, CHAIR | _COSTS)


def changes(methods: Results) -> Table:
    rows = {name: row["change"] for name, row in methods.items() if row["recipe"]}
    return Table.of(rows, {key: CHAIR[key] for key in WITH_INTERVALS})


def numbers(methods: Results) -> Table:
    """Every figure in a column of its own, for a spreadsheet."""
    rows = {name: _flat(row) for name, row in methods.items()}
    return Table.of(rows, {key: key for row in rows.values() for key in row})


def trials(search: Mapping[str, Any], indices: Sequence[int]) -> Table:
    chosen = {f"trial-{index}": search["trials"][index] for index in indices}
    rows = {n: t | t["scores"] | {"recipe": name_of(t["recipe"])} for n, t in chosen.items()}
    columns = {"images": "images", **CHAIR, "seconds": "seconds", "recipe": "settings"}
    return Table.of(rows, columns, "trial")


def beside_published(
    measured: Results, names: Sequence[str], published: Mapping[str, Sequence[float]]
) -> Table:
    rows = [[method] for method in measured]
    for row, (method, ours) in zip(rows, measured.items(), strict=True):
        theirs = dict(zip(names, published.get(method, ()), strict=False))
        for name in names:
            row += [f"{ours[name]:.2f}", f"{theirs[name]:g}" if name in theirs else ""]
    return Table(["method", *(title for name in names for title in (name, "published"))], rows)


def conclusion(tuned: Mapping[str, Any]) -> str:
    if not tuned["recipe"]:
        return "No trial clearly beat the base model and kept its recall and length, so it stays."
    if all(tuned["change"][score]["high"] < 0 for score in ("chair_s", "chair_i_distinct")):
        return "The tuned method hallucinates less than the base model."
    return "These images do not show that the tuned method hallucinates less."


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict) and key != "recipe":
            flat |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, float | int):
            flat[prefix + key] = f"{value:.4f}".rstrip("0").rstrip(".")
    return flat
