"""Things that the model sees and has not said, to take the place of one that it made up.

The model is led to where a noun must come. Its likeliest nouns then cost a token each to judge.
"""

from collections.abc import AsyncIterator, Collection
from itertools import islice

from unmirage.language import Thing, listing, names_people, things, words
from unmirage.methods.phasing import Draft, Phase

_LEADS = "There are also", "There is also a"
_CANDIDATES = 7
"""Nouns judged after each lead."""
_LIKELIEST = 40
"""Tokens looked through for them."""


async def look_around(draft: Draft, known: Collection[str], bar: float) -> dict[Thing, float]:
    """The rewards of the things whose reward and log-probability add up to `bar`, surest first."""
    found = [
        (score + likelihood, thing, score)
        for lead in _LEADS
        async for likelihood, glance in _glances(draft, draft.sentence(lead), known)
        for thing, score in glance.scores.items()
    ]
    return {thing: score for sure, thing, score in sorted(found, reverse=True) if sure > bar}


def tell(draft: Draft, seen: dict[Thing, float], known: set[str], most: int) -> Phase | None:
    """A sentence that names up to `most` of the things `seen`, none of a kind that is `known`."""
    named: list[Thing] = []
    for thing in seen:
        said = f"{draft.family.text(draft.kept)} {listing(named)}"
        synonym = names_people(thing.name) and names_people(said)
        if not (synonym or thing.kind in known or thing.kind in {t.kind for t in named}):
            named.append(thing)
    for count in range(min(most, len(named)), 0, -1):
        # Without "also", which would claim a second one of what may have had another name.
        verb = "are" if count > 1 or named[0].plural else "is"
        tokens = draft.sentence(f"{listing(named[:count]).capitalize()} {verb} visible.")
        if len(draft.kept + tokens) <= draft.request.limit:
            return Phase(tokens, None, {thing: seen[thing] for thing in named[:count]})
    return None


async def _glances(
    draft: Draft, lead: list[int], known: Collection[str]
) -> AsyncIterator[tuple[float, Phase]]:
    piece = draft.family.piece
    likelihoods = (await draft.request.logits(draft.lane, draft.kept + lead)).log_softmax(-1)
    values, tokens = likelihoods.topk(min(_LIKELIEST, len(likelihoods)))
    nouns = (
        (token, value, named[0])
        for token, value in zip(tokens.tolist(), values.tolist(), strict=True)
        if piece(token)[:1] == " " and (named := things(piece(token)))
    )
    for token, value, thing in islice(nouns, _CANDIDATES):
        if thing.kind not in known:
            glance = await draft.judged([*lead, token], until=_ends_noun)
            if glance.following is not None and _stands_alone(piece(glance.following)):
                yield value, glance


def _ends_noun(text: str, piece: str, _: int) -> bool:
    return not any(thing.end == len(text + piece) for thing in things(text + piece))


def _stands_alone(following: str) -> bool:
    """Not so "a row" before " of", "a snow" before "-covered" or "a seating" before " area"."""
    tags = [word.tag for word in words(following)]
    return following not in (" of", "-") and not any(tag.startswith("NN") for tag in tags)
