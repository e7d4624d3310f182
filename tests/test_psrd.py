"""Scout-and-Project, on a tiny model with rewards that the test controls."""

import math
from types import SimpleNamespace

import pytest
import torch

from unmirage.engine.method import BASE, Request
from unmirage.engine.scene import Branch
from unmirage.language import Thing
from unmirage.methods.phasing import Draft, Phase
from unmirage.methods.psrd import Psrd, ScoutAndProject
from unmirage.methods.save import steer


def scoring(score, taps=()):
    """A reward from a function of the claim and one of its things."""

    async def reward(scene, claim):
        return [score(claim, thing) for thing in claim.things]

    reward.taps = taps
    return reward


def built(settings, reward):
    return settings.build(SimpleNamespace(reward=lambda name, tau, source: (reward, tau)))


def psrd(reward, **settings):
    return built(Psrd(max_phase_tokens=3, **settings), scoring(lambda claim, _: reward(claim.text)))


def answers(engine, method, pictures):
    return engine.map(method.answer, pictures, method.rows)


def test_the_lowest_tau_gives_the_base_output_at_no_extra_cost(engine, pictures):
    assert answers(engine, psrd(len, tau=-math.inf), pictures) == answers(engine, BASE, pictures)


def test_with_steering_it_guards_the_steered_model(engine, pictures):
    save = steer(1, torch.linspace(-4, 4, 32, device=engine.device))
    both = answers(engine, save + psrd(len, tau=-math.inf), pictures)
    assert both == answers(engine, save, pictures) != answers(engine, BASE, pictures)


@pytest.mark.parametrize("delayed", [False, True])
def test_a_refused_word_is_retried_away_and_the_batch_does_not_matter(engine, pictures, delayed):
    base = " ".join(answer.text for answer in answers(engine, BASE, pictures)).split()
    word = max(["cat", "dog", "cup", "spoon", "bench", "car", "bird", "chair"], key=base.count)
    method = psrd(lambda phase: -phase.split().count(word), tau=-0.5, delayed=delayed)
    guarded = answers(engine, method, pictures)
    assert " ".join(answer.text for answer in guarded).split().count(word) < base.count(word) / (
        2 - delayed
    )
    assert sum(answer.decoded for answer in guarded) > sum(len(a.tokens) for a in guarded)
    assert guarded == [answers(engine, method, [picture])[0] for picture in pictures]


def test_a_retry_never_opens_with_punctuation_or_a_stop(engine, pictures):
    async def openings(scene):
        draft = Draft(Request(scene, Branch("describe"), (), 9), Psrd(), None, 0, kept=[30])
        return await draft.other_openings([31], 39)

    tokens = [token for (token,) in engine.map(openings, pictures[:1])[0]]
    assert len(set(tokens) - {31}) == 39
    assert all(engine.family.piece(token)[1:].isalpha() for token in tokens)


class Scripted(ScoutAndProject):
    """R(k, α) is given as a formula, where first token k is the number k."""

    async def other_openings(self, own, count):
        return [[2], [3]]

    async def rollout(self, opening, *penalty, **_):
        alpha = penalty[0].alpha if penalty else 0
        self.tried.append((*opening, round(alpha, 3)))
        reward = self.reward(*opening, alpha)
        return Phase(opening, 1, {} if reward is None else {Thing("cat", 3, False): reward})


@pytest.mark.parametrize(
    ("reward", "projections", "winner"),
    [
        # The best scout passes, so nothing is projected.
        (lambda k, a: {1: 20, 2: 31, 3: 35}[k], [], (3, 35)),
        # One secant step: 0.5 + 1.1 * (30 - 25) / 4.
        (lambda k, a: 20 + k + 4 * a, [(3, 0.5), (3, 1.875)], (3, 30.5)),
        # A flat branch is left for the next best.
        (lambda k, a: 20 + k + 30 * a * (k == 2), [(3, 0.5), (2, 0.5)], (2, 37)),
        # α stops at its bound, and the best candidate seen is the fallback.
        (lambda k, a: k + a * (k == 1), [(3, 0.5), (2, 0.5), (1, 0.5), (1, 3)], (1, 4)),
        # A retry that names nothing cannot win.
        (lambda k, a: 5 if (k, a) == (1, 0) else None, [(1, 0.5)], (1, 5)),
    ],
)
def test_the_search_follows_the_paper(engine, pictures, reward, projections, winner):
    async def search(scene):
        draft = Scripted(Request(scene, Branch(""), (), 9), Psrd(), reward, 30)
        return await draft.improve(await draft.rollout([1])), draft.tried

    ((phase, tried),) = engine.map(search, pictures[:1])
    assert tried == [(1, 0), (2, 0), (3, 0), *projections]
    assert (phase.tokens[0], phase.reward) == pytest.approx(winner)


def test_a_retry_may_not_double_a_mark_or_stop_in_mid_sentence(engine, pictures):
    async def whole(scene):
        draft = Draft(Request(scene, Branch(""), (), 5), Psrd(), None, 0)
        cases = (
            ("a cat.", None),
            ("a cat,", 30),
            ("a cat,", None),
            ("a cat,.", 30),
            ("a cat on a red", None),
        )
        return [
            draft.is_whole(Phase(engine.family.answer_tokens(t), next, {})) for t, next in cases
        ]

    assert engine.map(whole, pictures[:1]) == [[True, True, False, False, True]]


def test_a_yes_or_no_question_can_be_answered_after_a_guarded_caption(engine, pictures):
    async def job(scene):
        method, question = psrd(len, tau=-math.inf, describe_first=True), "Is there a cat?"
        caption = await BASE.answer(scene, limit=64)
        expected = await BASE.answer(scene, f"{caption.text}\n{question}")
        assert (await method.answer(scene, question)).tokens == expected.tokens
        assert await method.answer(scene, "describe") == await BASE.answer(scene, "describe")

    engine.map(job, pictures)
