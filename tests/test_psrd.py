"""Scout-and-Project, on a tiny model with rewards that the test controls."""

import math
from dataclasses import dataclass, field
from functools import partial

import pytest
import torch

from unmirage.engine.method import BASE, Method, Request
from unmirage.engine.scene import Branch
from unmirage.methods.psrd import Phase, Psrd, ScoutAndProject
from unmirage.methods.save import steer


def psrd(reward, **settings):
    async def score(scene, phase):
        return reward(phase)

    return Method(policy=ScoutAndProject(Psrd(max_phase_tokens=3, **settings), score))


def answers(engine, method, pictures):
    return engine.map(method.answer, pictures, method.rows)


def test_the_lowest_tau_gives_the_base_output_at_no_extra_cost(engine, pictures):
    assert answers(engine, psrd(len, tau=-math.inf), pictures) == answers(engine, BASE, pictures)


def test_with_steering_it_guards_the_steered_model(engine, pictures):
    save = steer(1, torch.linspace(-4, 4, 32, device=engine.device))
    both = answers(engine, save + psrd(len, tau=-math.inf), pictures)
    assert both == answers(engine, save, pictures) != answers(engine, BASE, pictures)


def test_a_refused_word_is_retried_away_and_the_batch_does_not_matter(engine, pictures):
    base = " ".join(answer.text for answer in answers(engine, BASE, pictures)).split()
    word = max(["cat", "dog", "cup", "spoon", "bench", "car", "bird", "chair"], key=base.count)
    method = psrd(lambda phase: -phase.split().count(word), tau=-0.5)
    guarded = answers(engine, method, pictures)
    assert " ".join(answer.text for answer in guarded).split().count(word) < base.count(word) / 2
    assert sum(answer.decoded for answer in guarded) > sum(len(a.tokens) for a in guarded)
    assert guarded == [answers(engine, method, [picture])[0] for picture in pictures]


def test_a_retry_never_opens_with_punctuation_or_a_stop(engine, pictures):
    policy = psrd(len, tau=0, branches=40).policy

    async def openings(scene):
        return await policy.other_openings(Request(scene, Branch("describe"), (), 9), [30], own=31)

    (tokens,) = engine.map(openings, pictures[:1])
    assert len(set(tokens) - {31}) == 39
    assert all(engine.family.piece(token)[1:].isalpha() for token in tokens)


@dataclass(frozen=True)
class Scripted(ScoutAndProject):
    """R(k, α) is given as a formula, where first token k is the number k."""

    tried: list = field(default_factory=list)

    async def other_openings(self, request, kept, own):
        return [2, 3]

    async def rollout(self, request, lane, kept, first, *penalty):
        alpha = penalty[0].alpha if penalty else 0
        self.tried.append((first, round(alpha, 3)))
        return Phase([first], None, self.reward(first, alpha))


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
    policy = Scripted(Psrd(tau=30), reward)

    def search(scene, own):
        return policy.search(Request(scene, Branch(""), (), 9), [], own)

    (phase,) = engine.map(partial(search, own=Phase([1], None, reward(1, 0))), pictures[:1])
    assert policy.tried == [(2, 0), (3, 0), *projections]
    assert (phase.tokens[0], phase.reward) == pytest.approx(winner)
