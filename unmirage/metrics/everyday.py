"""How every word table but the published one is read: nouns only, in their everyday sense."""

from collections.abc import Mapping, Sequence

from unmirage.metrics.english import Phrase, noun_forms, phrase_of

_DENIALS = phrase_of("no without")
_AFTER_A_DENIAL = phrase_of("a an any other visible")
_ALSO_VERBS = phrase_of("bear book monitor ship sink ski tie train")
_BEFORE_A_VERB = phrase_of("to they who could may might will would")
_BEFORE_A_NOUN = phrase_of(
    "a an the one another single each this that his her their "
    "sliced peeled ripe whole half fresh large small"
)
_AFTER_A_NOUN = phrase_of(
    "is was has and or as in on at of to with near next beside by that which can while "
    "sits lies rests sitting lying resting placed slice slices wedge wedges"
)
_COLOURS = phrase_of("white black red blue green yellow brown gray grey pink purple silver gold")


def terms_of(table: Mapping[Phrase, str | None]) -> dict[Phrase, str | None]:
    terms: dict[Phrase, str | None] = {}
    for phrase, category in table.items():
        for form in noun_forms(phrase):
            spaced = tuple(" ".join(form).replace("-", " ").split())
            terms[spaced] = terms[("-".join(form),)] = terms[form] = category
    return {**terms, **table}  # an entry of its own beats another's plural: "glasses", "glass"


def is_skipped(words: Sequence[str], start: int, end: int) -> bool:
    """Whether the words around a match deny it, or make it an adjective or a verb."""
    earlier, before = ["", "", *words[max(start - 2, 0) : start]][-2:]
    after, later = [*words[end : end + 2], "", ""][:2]
    if before in _DENIALS or (earlier in _DENIALS and before in _AFTER_A_DENIAL):
        return True
    modifies_next = after[:1].isalpha() and after not in _AFTER_A_NOUN
    match words[start:end]:
        case ["orange"]:  # "an orange cat", "is orange", "an orange and white bus"
            among_colours = after in ("and", "or", ",") and later in _COLOURS
            return modifies_next or among_colours or before not in _BEFORE_A_NOUN
        case ["remote"]:  # "a remote area", "is remote"
            return modifies_next or before in ("is", "and", "or")
        case [word] if word in _ALSO_VERBS:  # "learning to ski", but "next to sink"
            return before in _BEFORE_A_VERB and earlier not in ("next", "close")
    return False
