"""As much English as matching object names needs.

A vocabulary's few hundred words are inflected once, in place of lemmatising every caption.
That takes no tagger and no data files, and a form that is no real word never matches.
"""

import re
import unicodedata

_LETTERS = r"[\w\u0300-\u036f]+"  # with accents that are stored apart, as on macOS
_CLITIC = r"['’](?:s|d|m|ll|re|ve)\b"
TOKEN = re.compile(
    rf"{_LETTERS}(?:(?!{_CLITIC})[-/'’]{_LETTERS})*|{_CLITIC}|[^\w\s]", re.IGNORECASE
)
"""A word or a mark, as in the Penn Treebank: "dog's" is two, "dog-like" and "o'clock" one."""

Phrase = tuple[str, ...]

_IRREGULAR_ENDINGS = {
    "man": "men",
    "person": "people",
    "child": "children",
    "mouse": "mice",
    "goose": "geese",
    "foot": "feet",
    "tooth": "teeth",
    "ox": "oxen",
    "fe": "ves",
    "f": "ves",
    "o": "oes",
    "us": "i",
    "bus": "busses",
}

WORDNET_MISSES = frozenset(
    {"men", "vases", "leaves", "TVs"}  # whose lemmas are men, vas, leaf and TVs
    | {"bikers", "coworkers", "firetrucks", "sailboards", "paddleboats", "riverboats", "bluejays"}
    | {"pitbulls", "longboards", "skimboards", "shortboards", "netbooks", "macbooks", "stovetops"}
    | {"smartphones", "teddybears", "hairdryers", "bedsheets", "streetlamps", "cooktops"}
    | {"paragliders", "sanitizers", "kiwifruits", "ebooks", "e-books"}  # which it lacks
)
"""Plurals of CHAIR's and AMBER's words that their scorers' lemmatiser does not trace back."""


def folded(word: str) -> str:
    return unicodedata.normalize("NFC", word.lower())


def phrase_of(name: str) -> Phrase:
    """The words of a name, however its data set spells it: "Traffic_Light", "traffic light"."""
    return tuple(TOKEN.findall(folded(name).replace("_", " ")))


def noun_forms(phrase: Phrase) -> list[Phrase]:
    """The phrase and its plurals."""
    *start, word = phrase
    forms = [word, _with_s(word)]
    forms += [
        word.removesuffix(ending) + plural
        for ending, plural in _IRREGULAR_ENDINGS.items()
        if word.endswith(ending)
    ]
    return [(*start, form) for form in forms]


def participles(verb: str) -> tuple[str, str]:
    """The regular forms in -ed and -ing."""
    if verb.endswith("ie"):
        return verb + "d", verb[:-2] + "ying"
    if re.search("[^aeiou]y$", verb):
        return verb[:-1] + "ied", verb + "ing"
    if re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", verb):
        verb += verb[-1]
    stem = verb.removesuffix("e")
    return stem + "ed", (verb if verb.endswith(("ee", "oe")) else stem) + "ing"


def _with_s(word: str) -> str:
    if re.search("[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")
