"""CHAIR without labels: every noun is an object, and a model says which are there."""

from dataclasses import dataclass

from unmirage.language import things
from unmirage.metrics.vocabulary import Mention

MARK = "model-labelled"


@dataclass(frozen=True)
class Nouns:
    """Stands in for a vocabulary."""

    judge: str
    categories: frozenset[str]

    @property
    def name(self) -> str:
        return f"all nouns, {MARK} by {self.judge}"

    def mentions(self, text: str) -> list[Mention]:
        return [Mention(t.kind, t.end - len(t.name), t.end) for t in things(text)]
