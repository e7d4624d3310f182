"""SAE training beside sparsify and SAELens: the same tokens, batches, width and k."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from benchmarks import sae_peers
from benchmarks.bench import Bench
from benchmarks.measure import Row, now, race
from unmirage.run import digest
from unmirage.sae.model import CHUNK, Sae
from unmirage.sae.record import record
from unmirage.sae.shards import Activations
from unmirage.sae.train import SaeLearner, measure
from unmirage.settings import RecordSettings, SaeSettings
from unmirage.storage import Place, cache_folder
from unmirage.training import fit

_PEERS = {"sparsify": sae_peers.sparsify, "sae_lens": sae_peers.saelens}


def sae(bench: Bench) -> Iterator[Row]:
    data, held_out = residuals(bench)
    bench.unload()
    device, width = bench.device, held_out.shape[1]
    size = 1024 if device.type == "cpu" else 4096
    settings = SaeSettings(bench.sizes.expansion, epochs=bench.sizes.epochs, batch_size=size)
    plan = SaeLearner(data, [0], settings, 0, device)
    tokens, notes = plan.steps * plan.batch_size, {}
    held_out = held_out.to(device, torch.float32)

    def ours() -> float:
        started = now()
        learner = SaeLearner(data, [0], settings, 0, device)
        fit(learner, Place.at(bench.scratch / "checkpoint"), checkpoint_seconds=torch.inf)
        rate = tokens / (now() - started)
        if "ours" not in notes:
            notes["ours"] = "FVU {fvu:.3f}, {dead:.1%} dead".format(
                **measure(learner.saes[0], held_out)
            )
        return rate

    def peer(name: str, train: Callable[[sae_peers.Job], sae_peers.Reconstruct]) -> float:
        """The peers get residuals that are centred and scaled, as ours makes them for itself."""
        shape, started = plan.saes[0], now()
        batches = data.batches(plan.batch_size, 0, torch.zeros(3).long(), device)
        inputs = (_standard(shape, x[:, 0]) for x in batches)
        job = sae_peers.Job(
            inputs, plan.steps, plan.batch_size, width, shape.latents, shape.k, device
        )
        reconstruct = train(job)
        rate = tokens / (now() - started)
        if name not in notes:
            notes[name] = f"FVU {fvu(reconstruct, _standard(shape, held_out)):.3f}"
        return rate

    peers = {name: partial(peer, name, train) for name, train in _PEERS.items() if _has(name)}
    for name in peers:
        _PEERS[name](_rehearsal(width, device))  # so that no import is timed
    rates = race(bench.sizes.long_repeats, {"ours": ours, **peers})
    share = 2 * width * plan.saes[0].latents * rates["ours"] / bench.limits.flops
    work = f"an SAE of {width} by {plan.saes[0].latents}, {tokens:,} tokens"
    for name in peers or ["ours"]:
        note = f"ours {notes['ours']}; theirs {notes[name]}; {len(held_out):,} held out"
        yield Row(work, name, "tokens/s", rates["ours"], rates[name], share, note)


def residuals(bench: Bench) -> tuple[Activations, Tensor]:
    """The middle layer's shards, and [tokens, d] from the last images. They are recorded once."""
    file = cache_folder() / "benchmark" / digest([bench.stock_settings, bench.samples])
    if not file.exists():
        engine = bench.warm([])
        settings = RecordSettings((engine.decoder.depth // 2,))
        jobs = ((s.path, partial(record, sample=s, settings=settings)) for s in bench.samples)
        parts = [states for _, states in sorted(engine.stream(jobs), key=lambda pair: pair[0])]
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file({"residuals": torch.cat(parts)}, file)
    states, shards = load_file(file)["residuals"], {}
    cut = max(len(states) // 3, len(states) - bench.sizes.held_out_tokens)
    for index, part in enumerate(states[:cut].chunk(8)):
        save_file({"residuals": part.clone()}, shard := bench.scratch / f"shard-{index}")
        shards[Place.at(shard)] = len(part)
    return Activations(shards), states[cut:, 0]


@torch.no_grad()
def fvu(reconstruct: sae_peers.Reconstruct, x: Tensor) -> float:
    error = sum((reconstruct(part) - part).square().sum().item() for part in x.split(CHUNK))
    return error / (x - x.mean(0)).square().sum().item()


def _standard(shape: Sae, x: Tensor) -> Tensor:
    """With unit variance in each dimension, which both peers recommend."""
    return shape.scale * x.float() - shape.b_dec.detach()


def _rehearsal(width: int, device: torch.device) -> sae_peers.Job:
    batches = iter(torch.randn(20, 64, width, device=device))
    return sae_peers.Job(batches, 20, 64, width, 2 * width, 4, device)


def _has(package: str) -> bool:
    return importlib.util.find_spec(package) is not None
