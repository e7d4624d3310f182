"""Searches the space with Ray Tune, and picks a winner that the base model has had to lose to."""

import os
from dataclasses import asdict
from typing import Any
from unittest.mock import patch

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from unmirage.actors.cluster import ray_storage
from unmirage.actors.crew import Crew
from unmirage.actors.meter import Meter
from unmirage.errors import UnmirageError
from unmirage.tune.objective import Outcome, front, pick_recipes
from unmirage.tune.trial import Study, Trial

_QUIET = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # or Ctrl-C would end the search as if it had finished
}


def search(study: Study, seconds: float, seed: int, crew: Crew, meter: Meter) -> dict[str, Any]:
    """`seconds` are those that the base model took."""
    scores, images = asdict(study.tally(study.base).scores()), len(study.samples)
    outcomes = [Outcome(1.0, True, recipe={}, images=images, seconds=seconds, scores=scores)]
    failures = []
    for result in _run_trials(study, seed, crew, meter):
        if result.error:
            error = str(result.error).strip().splitlines()[-1]
            failures.append({"recipe": result.config, "error": error})
        elif outcome := (result.metrics or {}).get("outcome"):  # time may end before a report
            outcomes.append(outcome)
    if len(outcomes) == 1:
        raise UnmirageError(
            f"every trial failed, the first with: {failures[0]['error']}"
            if failures
            else "no trial got through its first images: raise --search.minutes"
        )
    return {
        "recipes": pick_recipes(outcomes),
        "trials": list(map(asdict, outcomes)),
        "front": front(outcomes),
        "failures": failures,
    }


class _CountStoppedAsDone(tune.Callback):
    def __init__(self, meter: Meter, images: int) -> None:
        self.meter, self.images = meter, images

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.meter.report(trial.trial_id, self.images)


def _run_trials(study: Study, seed: int, crew: Crew, meter: Meter) -> list[Any]:
    space, settings, images = study.space, study.settings, len(study.samples)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Earlier trials are replayed from their captions, which brings the searcher back to its state.
    noted = study.noted()
    fresh = [point for point in space.starting_points(settings.most_trials) if point not in noted]
    searcher = OptunaSearch(
        space,
        metric="objective",
        mode="min",
        sampler=optuna.samplers.TPESampler(seed=seed + len(noted), n_startup_trials=4),
        points_to_evaluate=noted + fresh,
    )
    stopper = ASHAScheduler(
        time_attr="images", max_t=images, grace_period=study.rungs[0], reduction_factor=2
    )
    trial = tune.with_parameters(Trial, study=study, meter=meter)
    with ray_storage(study.folder, crew) as storage, patch.dict(os.environ, _QUIET):
        tuner = tune.Tuner(
            tune.with_resources(trial, {"cpu": crew.cpus, "gpu": crew.gpus}),
            tune_config=tune.TuneConfig(
                metric="objective",
                mode="min",
                search_alg=searcher,
                scheduler=stopper,
                num_samples=settings.most_trials or -1,
                time_budget_s=settings.minutes and 60 * settings.minutes,
                max_concurrent_trials=crew.workers,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                **storage,
                verbose=0,
                callbacks=[_CountStoppedAsDone(meter, images)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=1),  # its machine may have gone
            ),
        )
        return list(tuner.fit())
