"""How the published CHAIR scorer reads a caption, mistakes included.

These rules apply to its own word table alone, where the point is a number that compares with
the papers'. The variant followed is OPERA's, which SAVE uses: WordNet lemmas by part of speech.
"""

from collections.abc import Mapping, Sequence

from unmirage.metrics.english import Phrase, noun_forms, participles

FINGERPRINT = "2039dadc74813a69"
"""Of the table's entries. The table has no licence, so it is recognised and never shipped."""

_ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe animal cub".split()

# Pairs that count once, as the word given here. A word outside the table counts as nothing.
_PAIRS = {
    **{(age, animal): animal for age in ("baby", "adult") for animal in _ANIMALS},
    ("passenger", "jet"): "jet",
    ("passenger", "train"): "train",
    ("toilet", "seat"): "toilet",
    ("train", "track"): "track",
    ("motor", "bike"): "",  # its entry has a stray space
}

_NEVER_MATCHED = [
    ("cheesecake",),  # a stray space
    ("iphone",),  # a capital letter
    ("stove", "top", "oven"),  # only pairs are joined
    ("men",),  # a lemma of its own in WordNet
]

_BEFORE_A_VERB = frozenset("is are was were be been while , and or".split())


def terms_of(table: Mapping[Phrase, str | None]) -> dict[Phrase, str | None]:
    terms: dict[Phrase, str | None] = {}
    for phrase, category in table.items():
        if len(phrase) == 1:
            terms.update({(form,): category for form in participles(phrase[0])})
    entries = {**table, **{pair: table.get((word,)) for pair, word in _PAIRS.items()}}
    for phrase, category in entries.items():
        if phrase not in _NEVER_MATCHED:
            terms.update(dict.fromkeys(noun_forms(phrase), category))
    return {phrase: terms[phrase] for phrase in terms if phrase not in _NEVER_MATCHED}


def is_skipped(words: Sequence[str], start: int, end: int) -> bool:
    if words[start] in ("seat", "seats", "seated"):
        return "toilet" in words or "toilets" in words
    return False
