"""Settings from what users wrote, with a one-line error for the first mistake."""

from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

from unmirage.errors import UnmirageError

T = TypeVar("T")


def validated(kind: type[T], values: dict[str, Any], where: object) -> T:
    from pydantic import TypeAdapter, ValidationError  # which --help need not wait for

    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        key, problem = ".".join(map(str, first["loc"])), first["msg"].lower()
        if first["type"] == "unexpected_keyword_argument":
            near = get_close_matches(key, _keys(kind), 1)
            problem = "there is no such setting" + (f": did you mean {near[0]}?" if near else "")
        raise UnmirageError(f"{where}: {key}: {problem}") from error


def _keys(kind: Any) -> list[str]:
    nested = (field for field in fields(kind) if is_dataclass(field.type))
    inner = [f"{field.name}.{key}" for field in nested for key in _keys(field.type)]
    return [field.name for field in fields(kind)] + inner
