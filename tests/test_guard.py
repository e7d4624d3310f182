"""The guard's policy, on a tiny model with rewards that the test controls."""

import math
from dataclasses import replace

import pytest
from torch.testing import assert_close

from tests.test_psrd import answers, built, scoring
from unmirage.engine.method import BASE, Request
from unmirage.engine.scene import Branch
from unmirage.language import is_hedged, things
from unmirage.methods.guard import Guard, Guarded
from unmirage.methods.phasing import Phase
from unmirage.methods.sightings import look_around, tell
from unmirage.reward.claims import Claim


def guard(score, taps=(), **settings):
    return built(Guard(max_phase_tokens=3, **settings), scoring(score, taps))


def test_the_lowest_tau_gives_the_base_output(engine, pictures):
    guarded = answers(engine, guard(lambda *_: -1e9, (1,), tau=-math.inf), pictures)
    assert [a.tokens for a in guarded] == [a.tokens for a in answers(engine, BASE, pictures)]
    assert all(phase.passed and not phase.rejected for a in guarded for phase in a.phases)


def test_a_refused_word_goes_and_the_batch_does_not_matter(engine, pictures):
    base = " ".join(answer.text for answer in answers(engine, BASE, pictures)).split()
    word = max(["cat", "dog", "cup", "spoon", "bench", "car", "bird", "chair"], key=base.count)
    method = guard(lambda _, thing: -(thing.kind == word), tau=-0.5)
    guarded = answers(engine, method, pictures)
    assert " ".join(answer.text for answer in guarded).split().count(word) < base.count(word) / 2
    assert any(word in text for a in guarded for phase in a.phases for text in phase.rejected)
    assert guarded == [answers(engine, method, [picture])[0] for picture in pictures]


def test_a_phase_that_never_passes_is_flagged_and_can_be_dropped(engine, pictures):
    kept, dropped = (
        answers(engine, guard(lambda *_: -1, tau=0, drop=d), pictures) for d in (False, True)
    )
    assert any(phase.doubted and not phase.passed for answer in kept for phase in answer.phases)
    assert any(things(answer.text) for answer in kept)
    assert not any(things(answer.text) for answer in dropped)


def test_a_retrys_residuals_are_those_of_a_fresh_pass(engine, pictures):
    checked = []

    class Checking(Guarded):
        async def rollout(self, *args, **options):
            phase = await super().rollout(*args, **options)
            with self.lane.fork() as lane:
                await lane.read(self.request.branch, self.kept)
                fresh = await lane.read(
                    self.request.branch, self.kept + phase.tokens, (2,), history=True
                )
            assert_close(
                [phase.states[len(self.kept) + at][0] for at in range(len(phase.tokens))],
                list(fresh.taps[2]),
                atol=2e-3,
                rtol=1e-3,
            )
            checked.append(len(args[0]))
            return phase

    method = guard(lambda *_: -1, (2,), tau=0)
    answers(engine, replace(method, policy=replace(method.policy, draft=Checking)), pictures)
    assert max(checked) > 1  # some retries started in mid-phase


@pytest.mark.parametrize(
    ("retries", "winner", "tried"),
    [
        (["near a dog", "with a cup", "on a bench"], "with a cup", 2),  # a new thing is preferred
        (["near a dog", "with a dog", "on a bench"], "near a dog", 2),  # but not for ever
        (["near a horse", "with a cat", "on a dog"], "on a dog", 3),  # the cat stays refused
        (["a red dog sits in the dog", "on a dog"], "on a dog", 2),  # a repetition loses
        (["is red", "near a horse"], "near a cat", 2),  # saying nothing does not win
    ],
)
def test_which_retry_wins(engine, pictures, retries, winner, tried):
    family, scores = engine.family, {"dog": 1, "cup": 1, "bench": 1, "horse": -2, "cat": 1}

    def phase(text, **changed):
        named = Claim.of(family, tokens := family.answer_tokens(text), {}).things
        return Phase(tokens, 30, {thing: (scores | changed)[thing.kind] for thing in named})

    class Scripted(Guarded):
        async def openings(self, own):
            for text in retries:
                yield text

        async def rollout(self, text, **_):
            self.tried.append(phase(text))
            return self.tried[-1]

    async def job(scene):
        draft = Scripted(Request(scene, Branch(""), (), 99), Guard(additions=0, margin=0), None, 0)
        draft.tried = [first := phase("a red dog sits in the dog.")]
        draft.keep(first)
        draft.tried = [own := phase("near a cat", cat=-1)]
        return family.text((await draft.improve(own)).tokens).strip(), len(draft.tried) - 1

    assert engine.map(job, pictures[:1]) == [(winner, tried)]


def drafted(engine, picture, kept, work, score=lambda *_: 0, **settings):
    """What `work` makes of a draft that has kept the text `kept`, at a τ of 0."""

    async def job(scene):
        draft = Guarded(Request(scene, Branch(""), (), 99), Guard(**settings), scoring(score), 0)
        draft.tried = [first := scored(engine, kept, 9)]
        draft.keep(first)
        return await work(draft)

    return engine.map(job, [picture])[0]


def scored(engine, text, score):
    tokens = engine.family.answer_tokens(text)
    return Phase(tokens, 30, dict.fromkeys(Claim.of(engine.family, tokens, {}).things, score))


def test_a_thing_that_a_retry_brings_up_needs_the_margin(engine, pictures):
    async def work(draft):
        draft.tried = [own := scored(engine, "near a cat", 0.5)]
        retries = (
            scored(engine, *retry) for retry in [("a cat", 0.5), ("a cup", 0.5), ("a cup", 2)]
        )
        return [bool(draft.doubts(phase)) for phase in (own, *retries)]

    assert drafted(engine, pictures[0], "a dog,", work) == [False, False, True, False]


@pytest.mark.parametrize(
    ("before", "hedged"),
    [("Tools, such as a saw, and a", True), ("It might rain. There is a", False), ("A", False)],
)
def test_a_hedge_lasts_to_the_end_of_its_sentence(before, hedged):
    assert is_hedged(before) == hedged


def test_a_sentence_ends_ahead_of_a_phase_that_no_retry_mends(engine, pictures):
    async def work(draft):
        async def likely():
            return 0.5

        draft.chance_of_full_stop, draft.tried = likely, [own := scored(engine, "near a cat", -1)]
        draft.keep(await draft.improve(own))
        return draft.family.text(draft.kept), draft.request.phases

    text, (phase,) = drafted(engine, pictures[0], "a red dog,", work, lambda *_: -1)
    assert text.strip() == phase.text.strip() == "a red dog."
    assert "near a cat" in phase.rejected


def test_only_sure_and_unsaid_things_are_seen_and_told(engine, pictures):
    async def work(draft):
        everything = await look_around(draft, {"dog"}, -math.inf)
        return everything, await look_around(draft, (), 99), draft

    seen, none, draft = drafted(engine, pictures[0], "a dog.", work, lambda *_: 5)
    assert (set(seen.values()), none) == ({5}, {})
    assert "dog" not in {thing.name for thing in seen}

    draft.sentence, draft.kept = lambda text: [text], []
    seen = dict.fromkeys(things("a man, people, an oven, a dog, ovens, cups, a bowl"), 5)
    assert tell(draft, seen, {"dog"}, 3).tokens == ["A man, an oven and cups are visible."]
    assert tell(draft, seen, {"man", "people"}, 1).tokens == ["An oven is visible."]
    assert tell(draft, {}, set(), 3) is None
