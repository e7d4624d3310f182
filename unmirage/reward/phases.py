"""Phases: the short, self-contained parts of a caption that are judged one at a time."""

import re

from unmirage.language import names_something, words

_CONJUNCTIONS = frozenset({"and", "but", "while", "whereas", "although", "because"})
_CLOSERS = "\"'”’)]*_"


def ends_phase(phase: str, following: str) -> bool:
    """Whether a phase ends between `phase` and the next word or token, with its leading space.

    Looking one piece ahead is what keeps "3.5" and "12 fl. oz." whole, while decoding too.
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
    return boundary and names_something(body)


def split_phases(text: str) -> list[str]:
    """The phases, which join up to `text` again."""
    phases = [""]
    for piece in re.findall(r"\s*\S+|\s+", text):
        if ends_phase(phases[-1], piece):
            phases.append("")
        phases[-1] += piece
    return phases if text else []
