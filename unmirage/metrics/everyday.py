"""How every word table but the published one is read: nouns only, in their everyday sense."""

from collections.abc import Mapping, Sequence

from unmirage.metrics.english import Phrase, noun_forms

_BEFORE_A_VERB = frozenset("to they who can could may might will would".split())
_BEFORE_A_NOUN = frozenset(
    "a an the one another single each this that his her their its tv television wii "
    "sliced peeled ripe whole half fresh large small".split()
)
_AFTER_A_NOUN = frozenset(
    "is was has and or in on at of to with near next beside by that which can sits lies rests "
    "sitting lying resting placed slice slices wedge wedges".split()
)
_JOINS_ADJECTIVES = frozenset({"and", "or", ","})
_OTHER_COLOURS = frozenset(
    "white black red blue green yellow brown gray grey pink purple silver gold".split()
)
_DENIALS = frozenset({"no", "without"})
_AFTER_A_DENIAL = frozenset({"a", "an", "any", "other", "visible"})


def terms_of(table: Mapping[Phrase, str | None]) -> dict[Phrase, str | None]:
    terms = {}
    for phrase, category in table.items():
        for form in noun_forms(phrase):
            spaced = tuple(" ".join(form).replace("-", " ").split())
            terms[spaced] = terms[("-".join(form),)] = terms[form] = category
    return {**terms, **table}  # an entry of its own beats another's plural: "glasses", "glass"


def is_skipped(words: Sequence[str], start: int, end: int) -> bool:
    earlier, before = ["", "", *words[max(start - 2, 0) : start]][-2:]
    after, later = [*words[end : end + 2], "", ""][:2]
    if before in _DENIALS or (earlier in _DENIALS and before in _AFTER_A_DENIAL):
        return True
    match words[start:end]:
        case ["orange" | "remote"]:  # "an orange cat", "a remote area", "an orange and white bus"
            ends_phrase = after in _AFTER_A_NOUN or not after.isalpha()
            among_colours = after in _JOINS_ADJECTIVES and later in _OTHER_COLOURS
            return before not in _BEFORE_A_NOUN or not ends_phrase or among_colours
        case ["tie" | "bear" | "train" | "ski" | "sink" | "book" | "monitor" | "ship"]:
            return before in _BEFORE_A_VERB and earlier not in ("next", "close")
    return False
