"""Words and their parts of speech, from a tokenizer and a lexicon that need no download."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

# Nouns about the picture itself or a place in it, which no object answers to.
_ABSTRACT_NOUNS = """
    image picture photo photograph scene view shot frame background foreground center centre middle
    left right side top bottom front back corner edge part area distance detail description
    element feature focus setting atmosphere composition addition variety type kind
"""
_ABSTRACT = frozenset(_ABSTRACT_NOUNS.split())


class Word(NamedTuple):
    text: str
    tag: str
    """From the Penn Treebank's set."""

    @property
    def is_concrete_noun(self) -> bool:
        word = self.text.lower()
        named = self.tag.startswith("NN") and len(word) > 1 and word[0].isalpha()
        return named and _ABSTRACT.isdisjoint({word, word.removesuffix("s")})


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[Word, ...]:
    tokenize, tag = _pipeline()
    return tuple(Word(*pair) for pair in tag([t.text for t in tokenize(text) if not t.is_space]))


def names_something(text: str) -> bool:
    return any(word.is_concrete_noun for word in words(text))


@cache
def _pipeline() -> tuple[Callable[[str], Any], Callable[[list[str]], Any]]:
    # These imports take seconds, and most methods never need them.
    import spacy
    from textblob.en import parser

    return spacy.blank("en").tokenizer, parser.find_tags
