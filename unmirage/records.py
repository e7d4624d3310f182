"""The one reader of JSON and JSON Lines, and the checks that join files by id."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from unmirage.errors import UnmirageError

T = TypeVar("T")

MAX_BYTES = 4 * 2**30
"""Three times the largest file in common use, ShareGPT4V's 1.2 million captions."""

ID_FIELDS = ("question_id", "id", "image_id", "image")

_PEEK = 4096
_NOT_BLANK = re.compile(r"\S")
_NUMBER = re.compile(r"0*(\d+)(?:\.0)?")
_COCO_FILE = re.compile(r"(?:.*[/\\])?(?:COCO_[a-z]+\d{4}_)?(\d{12})(?:\.[a-z]+)?", re.IGNORECASE)
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list"}


@dataclass(frozen=True, slots=True)
class Record:
    """One object of a file. Programs name a field differently, so getters take several names."""

    fields: Mapping[str, Any]
    where: str
    """The file and row, for messages."""

    @classmethod
    def of(cls, value: Any, where: str) -> "Record":
        if not isinstance(value, dict):
            raise UnmirageError(f"{where}: expected an object, not {value!r:.40}")
        return cls(value, where)

    def has(self, *names: str) -> bool:
        return any(name in self.fields for name in names)

    def get(self, kind: type[T], *names: str) -> T:
        name = self._first(names)
        if not isinstance(value := self.fields[name], kind):
            raise self.error(f'"{name}" should be {_KINDS[kind]}, not {value!r:.40}')
        return value

    def text(self, *names: str) -> str:
        return self.get(str, *names)

    def texts(self, *names: str) -> tuple[str, ...]:
        values = self.get(list, *names)
        if not all(isinstance(value, str) for value in values):
            raise self.error(f"expected a list of texts, not {values!r:.40}")
        return tuple(values)

    def id(self, *names: str) -> str:
        name = self._first(names)
        if type(value := self.fields[name]) not in (str, int, float):
            raise self.error(f'"{name}" should be a number or text, not {value!r:.40}')
        return normal_id(value)

    def error(self, problem: str) -> UnmirageError:
        return UnmirageError(f"{self.where}: {problem}")

    def _first(self, names: tuple[str, ...]) -> str:
        for name in names:
            if name in self.fields:
                return name
        wanted = " or ".join(f'"{name}"' for name in names)
        raise self.error(f"needs {wanted}, but has {some_of(self.fields)}")


def normal_id(value: str | float) -> str:
    """One spelling for 42, "000042" and "COCO_val2014_000000000042.jpg". Other text stays."""
    text = str(value).strip()
    if isinstance(value, int):
        return text
    if file := _COCO_FILE.fullmatch(text):
        text = file[1]
    return number[1] if (number := _NUMBER.fullmatch(text)) else text


def read_text(path: Path) -> str:
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnmirageError(f"{path} is over the limit of {MAX_BYTES // 2**30} GiB: split it")
        yield
    except OSError as error:
        raise UnmirageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UnmirageError(f"{path} is not UTF-8 text: save it as UTF-8") from error


def read_object(path: Path) -> Record:
    """A file that is one JSON object."""
    match list(_values(path)):
        case [dict(fields)]:
            return Record(fields, str(path))
    raise UnmirageError(f"{path} should hold one JSON object")


def read_records(path: Path) -> list[Record]:
    """The rows of a JSON list, of JSON Lines, or of a map from id to row, whatever the suffix.

    A map's key becomes the field "id", and a value that is no object the field "value".
    """
    match list(_values(path)):
        case [list(rows)]:
            pass
        case [dict(entries)] if entries.keys().isdisjoint(ID_FIELDS):
            return [_entry(path, key, value) for key, value in _not_empty(path, entries).items()]
        case rows:
            pass
    return list(_numbered(path, _not_empty(path, rows)))


def stream_records(path: Path) -> Iterator[Record]:
    """The rows of a JSON list or of JSON Lines, for a file that is too large to hold."""
    import ijson

    with _reading(path), path.open("rb") as file:
        start = file.read(_PEEK)
        file.seek(len(start) - len(start := start.removeprefix(codecs.BOM_UTF8)))
        level = "item" if start.lstrip().startswith(b"[") else ""
        try:
            yield from _numbered(path, ijson.items(file, level, multiple_values=True))
        except ijson.JSONError as error:
            problem = str(error).partition("\n")[0]
            raise UnmirageError(f"{path} is not JSON or JSON Lines in UTF-8: {problem}") from error


def by_id(pairs: Iterable[tuple[str, T]], source: object) -> dict[str, T]:
    """A dict that refuses to let one row overwrite another."""
    pairs = list(pairs)
    if len(rows := dict(pairs)) < len(pairs):
        repeated = [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]
        raise UnmirageError(f"{source} has duplicate ids: {some_of(repeated)}. Keep one of each")
    return rows


def require(ids: Iterable[str], among: Collection[str], problem: str) -> None:
    """Raise unless every id is `among` the others. They are named in place of `{}` in `problem`."""
    if missing := [key for key in ids if key not in among]:
        raise UnmirageError(some_of(missing).join(problem.rsplit("{}", 1)))


def some_of(names: Collection[str], most: int = 8) -> str:
    shown = ", ".join(list(names)[:most]) or "nothing"
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _values(path: Path) -> Iterator[Any]:
    """Each top-level value. JSON is the case of one, so neither format needs detecting."""
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: by_id(pairs, path))
    text, end = read_text(path), 0
    while start := _NOT_BLANK.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise UnmirageError(f"{path} is not JSON or JSON Lines: {error}") from error
        yield value


def _not_empty(path: Path, rows: T) -> T:
    if not rows:
        raise UnmirageError(f"{path} has no rows")
    return rows


def _numbered(path: Path, rows: Iterable[Any]) -> Iterator[Record]:
    return (Record.of(row, f"{path}, row {number}") for number, row in enumerate(rows, 1))


def _entry(path: Path, key: str, value: Any) -> Record:
    fields = value if isinstance(value, dict) else {"value": value}
    return Record({**fields, "id": key}, f'{path}, entry "{key}"')
