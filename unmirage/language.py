"""Words and their parts of speech, from a tokenizer and a lexicon that need no download."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

# Nouns for the picture itself, a place in it, an amount or a quality: no object answers to them.
_ABSTRACT_NOUNS = """
    image picture photo photograph scene view shot frame background foreground center centre middle
    left right side top bottom front back corner edge part area distance detail description
    element feature focus setting atmosphere composition addition variety type kind
    viewer angle perspective position direction way space section portion rest end surface
    group pair couple number piece mix collection assortment amount array item object thing other
    color colour shade hue tone design pattern style shape size material texture finish scheme
    look appearance expression posture pose attention presence moment time day activity event
    action motion movement environment context sense impression condition lighting contrast
"""
_ABSTRACT = frozenset(_ABSTRACT_NOUNS.split())
_BEFORE_NOUNS = "PRP$", "POS", "JJ"
_LINKS = frozenset({"be", "is", "has", "have", "does", "appear", "appears", "seem", "seems"})
_PLURAL = re.compile(r"(?<=ss|ch|sh)es$|(?<!s)s$")
_HEDGE = re.compile(
    r"\b(such as|likely|possibly|perhaps|probably|might|may|could|(appear|seem)s? to be"
    r"|suggest\w*|indicat\w*|typical\w*)\b[^.!?\n]*$"
)
_PEOPLE = re.compile(
    r"\b(people|(wo)?m[ae]n|child(ren)?|s?he|his|her|wearing|dressed"
    r"|(person|individual|adult|boy|girl|kid|pedestrian|spectator|player)s?)\b",
    re.IGNORECASE,
)


class Word(NamedTuple):
    text: str
    tag: str
    """From the Penn Treebank's set."""
    end: int
    """Of its characters in the text."""

    @property
    def is_concrete_noun(self) -> bool:
        word = self.text.lower()
        named = self.tag.startswith("NN") and len(word) > 1 and word[0].isalpha()
        return named and _ABSTRACT.isdisjoint({word, word.removesuffix("s")})


class Thing(NamedTuple):
    """What a noun, or a compound such as "tennis racket", says is in the picture."""

    name: str
    end: int
    plural: bool

    @property
    def with_article(self) -> str:
        return (
            self.name if self.plural else f"{'an' if self.name[0] in 'aeiou' else 'a'} {self.name}"
        )

    @property
    def kind(self) -> str:
        """The same for "chairs" and "a kitchen chair"."""
        return _PLURAL.sub("", self.name.rpartition(" ")[2])


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[Word, ...]:
    tokenize, tag = _pipeline()
    tokens = [token for token in tokenize(text) if not token.is_space]
    tagged = zip(tokens, tag([token.text for token in tokens]), strict=True)
    found: list[Word] = []
    for token, (_, label) in tagged:
        if found and token.text not in _LINKS:
            label = _in_context(label, found[-1])
        found.append(Word(token.text, label, token.idx + len(token)))
    return tuple(found)


def things(text: str) -> list[Thing]:
    runs = (list(run) for noun, run in groupby(words(text), lambda w: w.is_concrete_noun) if noun)
    return [
        Thing(" ".join(word.text.lower() for word in run[-2:]), run[-1].end, run[-1].tag[-1] == "S")
        for run in runs
    ]


def listing(named: Sequence[Thing]) -> str:
    """As in "a cup, chairs and an oven"."""
    names = [thing.with_article for thing in named]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def names_people(text: str) -> bool:
    return bool(_PEOPLE.search(text))


def is_hedged(before: str) -> bool:
    """Whether what comes after `before` is a guess or an example, more than a sighting."""
    return bool(_HEDGE.search(before))


def names_something(text: str) -> bool:
    return any(word.is_concrete_noun for word in words(text))


def _in_context(tag: str, before: Word) -> str:
    """The lexicon has one tag for a word, so "two bears" and "a kitchen sink" end in verbs."""
    modified = before.tag in _BEFORE_NOUNS or before.text.lower() in ("a", "an", "the")
    if tag == "VB" and (modified or before.tag == "NN"):
        return "NN"
    return "NNS" if tag == "VBZ" and (modified or before.tag == "CD") else tag


@cache
def _pipeline() -> tuple[Callable[[str], Any], Callable[[list[str]], Any]]:
    # These imports take seconds, and most methods never need them.
    import spacy
    from textblob.en import parser

    return spacy.blank("en").tokenizer, parser.find_tags
