"""Phases: the short, self-contained parts of a caption that are judged one at a time."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from unmirage.errors import UnmirageError
from unmirage.language import names_something, words

_CONJUNCTIONS = frozenset({"and", "but", "while", "whereas", "although", "because"})
_CLOSERS = "\"'”’)]*_"
_DOUBLED = re.compile(r"[,;:]\s*[,.;:]|(?<!\.)\.\s*\.(?!\.)")


def ends_phase(phase: str, following: str, parser: str | None = None) -> bool:
    """Whether a phase ends between `phase` and the next word or token, with its leading space.

    Looking one piece ahead is what keeps "3.5" and "12 fl. oz." whole, while decoding too.
    The spaCy pipeline named by `parser` may overrule a boundary that punctuation suggests.
    """
    body, word = phase.rstrip(), following.strip()
    gap = phase[len(body) :] + following[: len(following) - len(following.lstrip())]
    if not (body and gap and word):
        return False
    body = body.rstrip(_CLOSERS)
    if "\n" in gap or body.endswith((";", ":")):
        boundary = True
    elif body.endswith((".", "!", "?")):
        abbreviation = words(body)[-1].text[0].isalpha()
        boundary = not abbreviation and not word[0].islower()
    elif body.endswith(",") or word in _CONJUNCTIONS:
        before = words(body.rstrip(","))
        boundary = bool(before) and not before[-1].tag.startswith("JJ")  # "a tall, red tower"
    else:
        boundary = False
    return boundary and names_something(body) and not (parser and _bound(parser, phase, following))


def split_phases(text: str, parser: str | None = None) -> list[str]:
    """The phases, which join up to `text` again."""
    phases = [""]
    for piece in re.findall(r"\s*\S+|\s+", text):
        if ends_phase(phases[-1], piece, parser):
            phases.append("")
        phases[-1] += piece
    return phases if text else []


def without_doubts(phases: Iterable[tuple[str, bool]]) -> str:
    """Joins the phases that passed. One that did not takes the rest of its sentence with it."""
    text, skipping = "", False
    for phase, passed in phases:
        if not (passed or skipping or ends_sentence(text)):
            text = text.rstrip(" ,;:") + "."
        skipping = skipping or not passed
        if not skipping:
            text += phase
        skipping = skipping and not ends_sentence(phase)
    return text


def is_broken(text: str, cut_off: bool) -> bool:
    """Doubled punctuation, or an end in mid-phrase that the token cap did not force."""
    return bool(_DOUBLED.search(text)) or not (cut_off or ends_sentence(text))


def ends_sentence(text: str) -> bool:
    return text.rstrip().rstrip(_CLOSERS)[-1:] in ("", ".", "!", "?")


@cache
def load_parser(name: str) -> Any:
    import spacy

    try:
        return spacy.load(name, exclude=["lemmatizer", "ner"])
    except OSError as error:
        way_out = f"run `python -m spacy download {name}`, or name no parser"
        raise UnmirageError(f'there is no spaCy pipeline "{name}": {way_out}') from error


def _bound(parser: str, phase: str, following: str) -> bool:
    """Whether a modifier in `phase` still waits for its noun, or a noun phrase spans the cut."""
    doc, cut = load_parser(parser)(phase + following), len(phase.rstrip())
    return any(
        word.idx < cut <= word.head.idx
        and word.dep_ in ("amod", "compound", "det", "nmod", "nummod")
        for word in doc
    )
