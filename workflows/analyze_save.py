"""SAVE's analyses: the SAEs inside the model, the features, and what steering changes."""

from dataclasses import replace

import numpy as np

from unmirage.analysis import Row, figures
from unmirage.analysis.steering import Steering
from unmirage.methods import Recipe
from unmirage.methods.save import Save
from unmirage.results import Results
from unmirage.sae.model import Sae, sae_file
from unmirage.sae.probe import SECTIONS, Ranking, activations
from unmirage.samples import Sample
from unmirage.storage import read_joined
from unmirage.workflows.analysis import Analysis

_SIDES = "base", "steered"
_FEATURES = "grounded", "hallucinated"


def analyze_save(analysis: Analysis) -> Row:
    settings = analysis.settings
    rankings = analysis.run.finished("features").summary[SECTIONS[settings.score]]
    layers = tuple(map(int, rankings))
    layer = max(layers, key=lambda layer: rankings[str(layer)]["scores"][0])
    how = {"score": settings.score, "generated": settings.generated}
    lines = {f"α {alpha}": how | {"alpha": alpha} for alpha in settings.alphas}
    strongest = lines[f"α {max(settings.alphas)}"]
    recipes: dict[str, Recipe] = {
        f"layer {at}, {line}": {"save": steering | {"layer": at}}
        for line, steering in lines.items()
        for at in layers
    }
    if settings.controls:
        lines["random"] = strongest
        for at in layers:
            recipes[f"layer {at}, random"] = {"save": strongest | {"layer": at, "random_seed": at}}
    steering = Steering(Save(layer, **strongest), layers)  # type: ignore[arg-type]
    rows, stages = analysis.measure({"steering": (steering, inspected(analysis))}, recipes)

    table, ranking = analysis.chair(stages), Ranking(**rankings[str(layer)])
    draw_chair(analysis, table, layers, list(lines))
    draw_gallery(analysis, rows["steering"], ranking)
    draw_activations(analysis, layers, layer, ranking)
    plain, *spliced = np.mean([row["loss"] for row in rows["steering"]], axis=0).tolist()
    return {
        "methods": {name: table[name] | {"recipe": recipes.get(name, {})} for name in table},
        "loss": {"plain": plain, **dict(zip(map(str, layers), spliced, strict=True))},
        "inspected_layer": layer,
        **draw_by_layer(analysis, rows["steering"]),
    }


def inspected(analysis: Analysis) -> list[Sample]:
    """Each with its caption up to the first false object too. Those that have one come first."""
    samples, truth = [], analysis.truth
    for sample in analysis.captioned:
        (caption,), present = sample.captions, truth.objects[sample.id]
        false = [m for m in truth.vocabulary.mentions(caption) if m.category not in present]
        before = [caption[: mention.start].rstrip() for mention in false[:1] if mention.start]
        samples.append(replace(sample, captions=(caption, *before)))
    return sorted(samples, key=lambda s: -len(s.captions))[: analysis.settings.inspected]


def draw_chair(
    analysis: Analysis, table: Results, layers: tuple[int, ...], lines: list[str]
) -> None:
    panels = {
        title: {"base": (layers, [table["base"][score]] * len(layers))}
        | {line: (layers, [table[f"layer {at}, {line}"][score] for at in layers]) for line in lines}
        for title, score in {"CHAIR_S": "chair_s", "CHAIR_I": "chair_i", "recall": "recall"}.items()
    }
    figures.lines(analysis.file("chair-by-layer.png"), "layer", panels)


def draw_gallery(analysis: Analysis, rows: list[Row], ranking: Ranking) -> None:
    paths, gallery = {sample.id: sample.path for sample in analysis.images}, {}
    for side, name in enumerate(_FEATURES):
        found = [
            (paths[r["id"]], r["activation"][side], r["patch"] and r["patch"][side]) for r in rows
        ]
        found.sort(key=lambda image: -image[1])
        gallery[f"{name} {getattr(ranking, name)[0]}"] = found[:3]
    figures.gallery(analysis.file("features.png"), gallery)


def draw_activations(
    analysis: Analysis, layers: tuple[int, ...], layer: int, ranking: Ranking
) -> None:
    found = read_joined(analysis.run.finished("probe").shards)
    sae = Sae.load(sae_file(analysis.run.finished("sae").folder, layer))
    x = found["residuals"][:, layers.index(layer)].float()
    right = found["said_yes"] == found["present"]
    panels = {}
    for name in _FEATURES:
        values = activations(sae, x, feature := getattr(ranking, name)[0])
        groups = {"right answers": values[right].tolist(), "wrong answers": values[~right].tolist()}
        panels[f"{name} feature {feature}"] = groups
    figures.histograms(analysis.file("activations.png"), panels)


def draw_by_layer(analysis: Analysis, rows: list[Row]) -> Row:
    titles = {
        "lens": "probability of a false object's token",
        "attention": "share of attention on the image",
    }
    means = {
        key: dict(zip(_SIDES, np.mean(found, axis=0).tolist(), strict=True))
        for key in titles
        if (found := [row[key] for row in rows if row[key]])
    }
    panels = {
        titles[key]: {side: (range(len(values)), values) for side, values in sides.items()}
        for key, sides in means.items()
    }
    figures.lines(analysis.file("inside.png"), "layer", panels)
    return means
