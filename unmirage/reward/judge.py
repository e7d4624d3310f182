"""The model as its own judge of the things that a phase names."""

from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from unmirage.engine.scene import Scene
from unmirage.language import Thing, things
from unmirage.questions import ask
from unmirage.reward.claims import Claim, Reward

QUESTION = "{} in the image? Answer yes or no."


def question_about(thing: Thing) -> str:
    return QUESTION.format(f"{'Are' if thing.plural else 'Is'} there {thing.with_article}")


async def odds_by_kind(scene: Scene, captions: Sequence[str]) -> dict[str, float]:
    """For each kind of thing that the captions name, the log-odds of its barest wording."""
    named = sorted((t for text in captions for t in things(text)), key=lambda t: -len(t.name))
    if not (questions := {thing.kind: question_about(thing) for thing in named}):
        return {}
    verdicts = await ask(scene, list(questions.values()))
    return dict(zip(questions, verdicts.odds.tolist(), strict=True))


class Judge:
    """A reward of the log-odds of "Yes". An image's questions share a prefix, and none repeats."""

    taps = ()

    def __init__(self) -> None:
        self._answers: WeakKeyDictionary[Scene, dict[str, float]] = WeakKeyDictionary()

    async def __call__(self, scene: Scene, claim: Claim) -> list[float]:
        return await self.odds(scene, claim.things)

    async def odds(self, scene: Scene, named: Sequence[Thing]) -> list[float]:
        known, questions = self._answers.setdefault(scene, {}), list(map(question_about, named))
        if new := [question for question in questions if question not in known]:
            with scene.lane.fork() as lane:  # the caption keeps its row
                known.update(
                    zip(new, (await ask(scene, new, lane=lane)).odds.tolist(), strict=True)
                )
        return [known[question] for question in questions]


@dataclass(frozen=True)
class Cascade:
    """Asks the judge only about things that `quick` scores from `low` to `high`, and averages."""

    quick: Reward
    judge: Judge
    low: float
    high: float

    @property
    def taps(self) -> tuple[int, ...]:
        return self.quick.taps

    async def __call__(self, scene: Scene, claim: Claim) -> list[float]:
        scores = await self.quick(scene, claim)
        unclear = [index for index, score in enumerate(scores) if self.low <= score <= self.high]
        answers = await self.judge.odds(scene, [claim.things[index] for index in unclear])
        for index, odds in zip(unclear, answers, strict=True):
            scores[index] = (scores[index] + odds) / 2
        return scores
