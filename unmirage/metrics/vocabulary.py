"""Which words name which object categories, and where a text uses them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from unmirage.errors import UnmirageError
from unmirage.metrics import everyday, published
from unmirage.metrics.english import TOKEN, Phrase, folded, phrase_of
from unmirage.records import read_text, some_of
from unmirage.storage import Location, Place

BUILT_IN = Path(__file__).with_name("objects.txt")
NO_OBJECT = "-"
"""Heads a line of phrases that only look like objects, such as "bus stop"."""


@dataclass(frozen=True, slots=True)
class Mention:
    category: str
    start: int
    end: int
    """`text[start:end]` is the mention as written."""


class Reader(Protocol):
    """What CHAIR needs of a vocabulary."""

    @property
    def name(self) -> str: ...

    @property
    def categories(self) -> frozenset[str]: ...

    def mentions(self, text: str) -> list[Mention]: ...


@dataclass(frozen=True)
class Vocabulary:
    name: str
    """Shown with every score, since scores from different vocabularies do not compare."""
    terms: Mapping[Phrase, str | None]
    """The category of each inflected phrase. None hides the words inside the phrase."""
    is_skipped: Callable[[Sequence[str], int, int], bool]
    """Whether the context of `words[start:end]` says that it is no mention."""

    @cached_property
    def categories(self) -> frozenset[str]:
        return frozenset(filter(None, self.terms.values()))

    def category_of(self, name: str) -> str | None:
        return name if name in self.categories else self.terms.get(phrase_of(name))

    def mentions(self, text: str) -> list[Mention]:
        """Left to right, the longest phrase first, with repeats."""
        tokens = list(TOKEN.finditer(text))
        words = [folded(token[0]) for token in tokens]
        longest, found, end = self._longest, [], 0
        for start, word in enumerate(words):
            if word not in longest or start < end:
                continue
            for stop in range(min(start + longest[word], len(words)), start, -1):
                if (phrase := tuple(words[start:stop])) in self.terms:
                    end = stop
                    if (category := self.terms[phrase]) and not self.is_skipped(words, start, end):
                        span = tokens[start].start(), tokens[end - 1].end()
                        found.append(Mention(category, *span))
                    break
        return found

    def including(self, categories: Iterable[str]) -> "Vocabulary":
        """With further categories, each matched by its own name."""
        if not (new := sorted(set(categories) - self.categories)):
            return self
        table = {phrase_of(category): category for category in new}
        if len(table) < len(new) or () in table:
            raise UnmirageError(f"categories need distinct names with words: {some_of(new)}")
        name = f"{self.name}, and by name alone: {some_of(new)}"
        return replace(self, name=name, terms={**self.terms, **everyday.terms_of(table)})

    def limited_to(self, categories: Iterable[str]) -> "Vocabulary":
        """For data that labels only these: of any other object, nobody can say that it is false."""
        declared = {phrase_of(category): category for category in categories}
        spelling = {old: declared.get(phrase_of(old)) for old in self.categories}
        terms = {phrase: old and spelling[old] for phrase, old in self.terms.items()}
        kept = sum(map(bool, spelling.values()))
        share = f", {kept} of its {len(spelling)} categories" if kept < len(spelling) else ""
        return replace(self, name=self.name + share, terms=terms)

    @cached_property
    def _longest(self) -> dict[str, int]:
        """For each word that starts a phrase, the length of the longest such phrase."""
        return {phrase[0]: len(phrase) for phrase in sorted(self.terms, key=len)}


def vocabulary_for(
    root: Location | None, categories: Sequence[str], file: Path | None = None
) -> Vocabulary:
    """The given word table, else `root/synonyms.txt`, else the built-in one.

    It is fitted to exactly the `categories` that the data labels, or left whole if none are given.
    """
    if file is None and root is not None and (own := Place.at(root) / "synonyms.txt").exists():
        file = own.on_disk()
    table = read_table(file or BUILT_IN)
    digest = _fingerprint(table)
    if digest == published.FINGERPRINT:
        vocabulary = Vocabulary("published CHAIR", published.terms_of(table), published.is_skipped)
    else:
        name = f"{file.name if file else 'built-in'} ({digest[:8]})"
        vocabulary = Vocabulary(name, everyday.terms_of(table), everyday.is_skipped)
    return vocabulary.limited_to(categories).including(categories) if categories else vocabulary


def read_table(path: Path) -> dict[Phrase, str | None]:
    """One line for each category: its name and then its synonyms, with commas between."""
    table: dict[Phrase, str | None] = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (names := [name.strip() for name in line.split(",") if phrase_of(name)]):
            continue
        if any(mark in name for name in names for mark in ';\t"[{'):
            raise UnmirageError(f"{path}, line {number}: put commas alone between the names")
        category = None if names[0] == NO_OBJECT else names[0]
        for name in names if category else names[1:]:
            if (owner := table.setdefault(phrase_of(name), category)) != category:
                problem = f'"{name}" is already listed under "{owner or NO_OBJECT}"'
                raise UnmirageError(f"{path}, line {number}: {problem}. Keep one of the two")
    if not table:
        raise UnmirageError(f"{path} lists no categories")
    return table


def _fingerprint(table: Mapping[Phrase, str | None]) -> str:
    """Of what the table says, so that line ends, spacing and order do not change it."""
    return hashlib.sha256(repr(sorted(table.items())).encode()).hexdigest()[:16]
