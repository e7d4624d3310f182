"""Searches the space with Ray Tune, and picks a winner that the base model has had to lose to."""

import os
import tempfile
from dataclasses import asdict, dataclass
from typing import Any
from unittest.mock import patch

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from unmirage.actors.cluster import Crew
from unmirage.actors.meter import Meter
from unmirage.errors import UnmirageError
from unmirage.methods import Recipe
from unmirage.tune.trial import Study, Trial

_QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C would end the search as if it had finished
}


@dataclass(frozen=True)
class Outcome:
    recipe: Recipe
    images: int
    objective: float
    feasible: bool
    scores: dict[str, Any]


def search(study: Study, seed: int, crew: Crew, meter: Meter) -> dict[str, Any]:
    outcomes, failures = [], []
    for result in _run_trials(study, seed, crew, meter):
        recipe = study.space.recipe(result.config)
        if result.error:
            failures.append({"recipe": recipe, "error": str(result.error).strip().splitlines()[-1]})
        else:
            measured = (
                result.metrics[key] for key in ("images", "objective", "feasible", "scores")
            )
            outcomes.append(Outcome(recipe, *measured))
    if not outcomes:
        raise UnmirageError(f"every trial failed, the first with: {failures[0]['error']}")
    base = Outcome({}, len(study.samples), 1.0, True, asdict(study.score(study.base)))
    return {
        "recipes": pick_recipes([base, *outcomes]),
        "trials": [asdict(outcome) for outcome in (base, *outcomes)],
        "failures": failures,
    }


def pick_recipes(outcomes: list[Outcome]) -> dict[str, Recipe]:
    """The best of each method, and the best of all as "tuned". The base model comes first."""
    ranked = sorted(outcomes, key=lambda o: (-o.images, not o.feasible, o.objective))
    best = {"+".join(outcome.recipe) or "base": outcome.recipe for outcome in reversed(ranked)}
    return best | {"tuned": ranked[0].recipe}


class _CountStoppedAsDone(tune.Callback):
    def __init__(self, meter: Meter, images: int) -> None:
        self.meter, self.images = meter, images

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.meter.report(trial.trial_id, self.images)


def _run_trials(study: Study, seed: int, crew: Crew, meter: Meter) -> list[Any]:
    space, images = study.space, len(study.samples)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    searcher = OptunaSearch(
        space,
        metric="objective",
        mode="min",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=4),
        points_to_evaluate=space.starting_points(),
    )
    stopper = ASHAScheduler(
        time_attr="images", max_t=images, grace_period=study.rungs[0], reduction_factor=2
    )
    trial = tune.with_parameters(Trial, study=study, meter=meter)
    # Tune's own state is pickled, so it stays out of the run.
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, _QUIET):
        tuner = tune.Tuner(
            tune.with_resources(trial, {"cpu": crew.cpus, "gpu": crew.gpus}),
            tune_config=tune.TuneConfig(
                metric="objective",
                mode="min",
                search_alg=searcher,
                scheduler=stopper,
                num_samples=space.settings.trials,
                max_concurrent_trials=crew.workers,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_CountStoppedAsDone(meter, images)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        return list(tuner.fit())
