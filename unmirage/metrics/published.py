"""How the published CHAIR scorer reads a caption, mistakes included.

These rules apply to its own word table alone, where the point is a number that compares with
the papers'. The variant followed is OPERA's, which SAVE uses: WordNet lemmas by part of speech.
"""

from collections.abc import Mapping, Sequence

from unmirage.metrics.english import WORDNET_MISSES, Phrase, noun_forms, participles, phrase_of

FINGERPRINT = "2039dadc74813a69"
"""Of the table's entries. The table has no licence, so it is recognised and never shipped."""

_ANIMALS = phrase_of("bird cat dog horse sheep cow elephant bear zebra giraffe animal cub")

# Pairs that count once, as the word given here. A word outside the table counts as nothing.
_PAIRS = {
    **{(age, animal): animal for age in ("baby", "adult") for animal in _ANIMALS},
    ("passenger", "jet"): "jet",
    ("passenger", "train"): "train",
    ("toilet", "seat"): "toilet",
    ("train", "track"): "track",
    ("motor", "bike"): "",  # its entry has a stray space
}

_DEAD_ENTRIES = {
    ("cheesecake",),  # a stray space
    ("iphone",),  # a capital letter
    ("stove", "top", "oven"),  # only pairs are joined
}

_IRREGULAR_VERBS = {"bear": ("bore", "born", "borne"), "sink": ("sank", "sunk")}
_BEFORE_A_NOUN = phrase_of("a an the this some its his her their own ample")
_ADJECTIVE_ENDINGS = ("al", "ble", "ful", "ic", "ive", "ous", "ular")


def terms_of(table: Mapping[Phrase, str | None]) -> dict[Phrase, str | None]:
    entries = {phrase: table[phrase] for phrase in table if phrase not in _DEAD_ENTRIES}
    terms: dict[Phrase, str | None] = {
        (form,): category
        for (word, *rest), category in entries.items()
        if not rest
        for form in (*participles(word), *_IRREGULAR_VERBS.get(word, ()))
    }
    entries |= {pair: table.get((word,)) for pair, word in _PAIRS.items()}
    for phrase, category in entries.items():
        terms |= {form: category for form in noun_forms(phrase) if form[-1] not in WORDNET_MISSES}
    return terms


def is_skipped(words: Sequence[str], start: int, end: int) -> bool:
    word, before = words[end - 1], words[start - 1] if start else ""
    if word in ("seat", "seats", "seated", "seating") and {"toilet", "toilets"} & set(words):
        return words[start] != "toilet"
    # A form in -ing has the verb's lemma only as a verb: "is skiing", but not "ample seating".
    is_gerund = word.endswith("ing") and word != "gosling"
    return is_gerund and (before in _BEFORE_A_NOUN or before.endswith(_ADJECTIVE_ENDINGS))
