"""PSRD's analyses: where captions go wrong, the labels, the rewards, and the price of τ."""

from unmirage.analysis import Row, figures
from unmirage.analysis.dynamics import against_penalty, dynamics, label_quality, scored, separation
from unmirage.analysis.rewards import ALPHAS, Audit, Penalty
from unmirage.methods import DEFAULT_REWARDS, Recipe
from unmirage.methods.kit import has_learnt, tau_rejecting
from unmirage.results import Results, captions_of
from unmirage.settings import RewardName
from unmirage.workflows.analysis import Analysis

_AUDITED: tuple[RewardName, ...] = ("untuned", "clip", "residual", "ask")


def analyze_psrd(analysis: Analysis) -> Row:
    run, truth, settings = analysis.run, analysis.truth, analysis.settings
    rewards = tuple(name for name in _AUDITED if has_learnt(run, name))
    methods = {name: reward for name, reward in DEFAULT_REWARDS.items() if reward in rewards}
    recipes: dict[str, Recipe] = {}
    for name in settings.swept:
        for share in settings.rejected:
            tau = tau_rejecting(share, DEFAULT_REWARDS[name], run)
            recipes[f"{name}:tau={tau}"] = {name: {"tau": tau}}
    some = analysis.captioned[: settings.inspected]
    rows, stages = analysis.measure(
        {
            "audit": (Audit(rewards), analysis.captioned),
            "penalty": (Penalty(methods.get("psrd") or methods.get("guard") or "ask"), some),
        },
        recipes,
    )

    table = analysis.chair(stages)
    found: Row = {
        "methods": {name: table[name] | {"recipe": recipes.get(name, {})} for name in table},
        "dynamics": {
            name: dynamics(captions_of(stage), truth)
            for name, stage in {"base": analysis.pipeline.tune_base, **stages}.items()
        },
        "rewards": {
            unit: {name: separation(*scored(rows["audit"], name, unit, truth)) for name in rewards}
            for unit in ("phases", "things")
        },
        "penalty": against_penalty(rows["penalty"]),
    }
    if "clip" in rewards:
        labels = [row for row in run.finished("labels").rows() if row["id"] in truth.objects]
        found["labels"] = label_quality(labels, truth)
    draw_dynamics(analysis, found["dynamics"])
    draw_rewards(analysis, rows["audit"], rewards, found["penalty"]["mean"])
    draw_price(analysis, table)
    return found


def draw_dynamics(analysis: Analysis, by_method: dict[str, Row]) -> None:
    for key, x, y in (
        ("by_phase", "phase", "% of phases with a false object"),
        ("by_position", "fifth of the phase", "% of mentions that are false"),
    ):
        series = {name: (range(1, len(row[key]) + 1), row[key]) for name, row in by_method.items()}
        figures.lines(analysis.file(f"false-{key.replace('_', '-')}.png"), x, {y: series})


def draw_rewards(
    analysis: Analysis, audit: list[Row], rewards: tuple[RewardName, ...], means: list[float]
) -> None:
    panels: dict[str, dict[str, list[float]]] = {}
    for name in rewards:
        pairs = list(zip(*scored(audit, name, "phases", analysis.truth), strict=True))
        panels[name] = {
            f"{kind} phases".lower(): [s for s, true in pairs if true == kind]
            for kind in (True, False)
        }
    figures.histograms(analysis.file("rewards.png"), panels)
    series = {"a caption's worst phase": (ALPHAS[: len(means)], means)}
    figures.lines(analysis.file("reward-by-alpha.png"), "α", {"mean reward": series})


def draw_price(analysis: Analysis, table: Results) -> None:
    panels: dict[str, dict[str, tuple[list[float], list[float]]]] = {}
    for title, score in {"CHAIR_I": "chair_i", "recall": "recall"}.items():
        for method in analysis.settings.swept:
            rows = [
                row for name, row in table.items() if name.partition(":")[0] in ("base", method)
            ]
            points = [row["seconds"] for row in rows], [row[score] for row in rows]
            panels.setdefault(title, {})[method] = points
    if panels:
        figures.lines(analysis.file("quality-by-time.png"), "seconds", panels)
