"""FlashAttention and CUDA graphs against masks in float32, on every family."""

from dataclasses import replace

import pytest
import torch

from unmirage.engine.engine import Engine
from unmirage.engine.flash import Runs, has_flash
from unmirage.engine.scene import Branch

TEXT = "Please describe this image in detail."
needs_flash = pytest.mark.skipif(
    not (torch.cuda.is_available() and has_flash(torch.zeros(1, device="cuda").half())),
    reason="no GPU with FlashAttention",
)


def wander(engine, pictures):
    """Logits and taps through single steps, a rollback, a fork, and a cache that has to grow."""
    branch, tokens = Branch(TEXT), [30 + at % 40 for at in range(330)]

    async def job(scene):
        stops = [0, 1, 2, 3, 6, 7, 2, 3, 329, 330]
        outputs = [await scene.lane.read(branch, tokens[:stop], taps=(1,)) for stop in stops]
        with scene.lane.fork() as side:
            outputs.append(await side.read(branch, [*tokens[:4], 50], taps=(1,)))
        return torch.stack([torch.cat([out.logits, out.taps[1][-1]]) for out in outputs])

    return torch.cat(engine.map(job, pictures, rows=2))


def error(ours, expected):
    return ((ours - expected).norm(dim=1) / expected.norm(dim=1)).max()


@needs_flash
def test_flash_and_graphs_compute_what_masks_do(family_engine, pictures):
    expected = wander(family_engine, pictures)
    half = Engine(replace(family_engine.settings, dtype="float16"))
    replayed = wander(half, pictures)
    assert half.decoder.graphs._graphs
    half.decoder.graphs = None
    assert error(replayed, expected) < 0.05
    assert error(wander(half, pictures), expected) < 0.05


def test_runs_place_each_token_in_its_slot_and_padding_in_none():
    class Fed:
        def __init__(self, *where):
            self.slot, self.start, self.stop = where

    feeds, cpu = [Fed(2, 4, 6), Fed(0, 7, 8)], torch.device("cpu")
    whole, single = Runs.of(feeds, 10, cpu), Runs.of_tokens(feeds, 10, cpu, count=4)
    assert (whole.places.tolist(), whole.longest) == ([24, 25, 7], 2)
    assert whole.bounds.tolist() == [[0, 2, 3], [20, 0, 0], [6, 8, 0]]
    assert (single.places.tolist(), single.longest) == ([24, 25, 7, 9], 1)
    assert single.bounds.tolist() == [[0, 1, 2, 3, 4], [20, 20, 0, 9, 0], [5, 6, 8, 1, 0]]
