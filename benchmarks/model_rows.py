"""The rows that run a loaded model in this process."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import torch
from safetensors.torch import save_file
from torch import Tensor

from benchmarks.bench import Bench
from benchmarks.measure import Row, now, race, seconds
from unmirage.engine.method import BASE
from unmirage.engine.scene import Branch, Scene
from unmirage.questions import ask
from unmirage.sae.record import record
from unmirage.settings import RecordSettings

_OBJECTS = "person", "dog", "dining table", "bicycle", "cup", "traffic light"


def decode(bench: Bench) -> Iterator[Row]:
    """From the first token to the last, past any stop token: no tower and no prompt is timed."""
    steps, branch = bench.sizes.decode_tokens, Branch(bench.settings.prompt)
    paths = bench.paths(bench.sizes.few)
    engine = bench.warm(paths)
    prompts = engine.map(lambda scene: scene.prompt(branch), paths)

    def ours(rows: int) -> float:
        stamps = []

        async def job(scene: Scene) -> None:
            tokens: list[int] = []
            while len(tokens) <= steps:
                tokens.append(
                    await engine.likeliest((await scene.lane.read(branch, tokens)).logits)
                )
                if len(tokens) == 1:
                    stamps.append(now())

        engine.map(job, (paths[row % len(paths)] for row in range(rows)))
        return rows * steps / (now() - stamps[0])

    @torch.inference_mode()
    def generate(rows: int, cache: str) -> float:
        bench.make_room()
        model, stamps = bench.stock.model, []
        ids = torch.tensor([prompts[0].ids] * rows, device=model.device)
        embedded = model.get_input_embeddings()(ids)
        for row, x in enumerate(embedded):
            x[prompts[0].slots] = prompts[row % len(prompts)].image

        def stamp(_: Tensor, scores: Tensor) -> Tensor:
            stamps.append(now())
            return scores

        limits = {"max_new_tokens": steps + 1, "min_new_tokens": steps + 1}
        options = {"do_sample": False, "cache_implementation": cache, "logits_processor": [stamp]}
        model.generate(inputs_embeds=embedded, **limits, **options)
        return rows * steps / (stamps[-1] - stamps[0])

    def trial(rows: int, cache: str) -> float:
        with suppress(torch.OutOfMemoryError):
            if bench.device.type == "cuda":  # the first call plans kernels, or compiles
                generate(rows, cache)
            return generate(rows, cache)
        return 0.0

    rates = {(size, "dynamic"): trial(size, "dynamic") for size in bench.sizes.batch_sizes}
    size, _ = max(rates, key=rates.__getitem__)
    rates[size, "static"] = trial(size, "static")
    best, rows = max(rates, key=rates.__getitem__), engine.batch_size(1)
    rate = race(
        bench.sizes.repeats, {"ours": partial(ours, rows), "best": partial(generate, *best)}
    )
    share = bench.floor(steps=1, rows=rows) * rate["ours"] / rows
    tried = ", ".join(f"{size} {cache} {rate:.0f}" for (size, cache), rate in rates.items())
    baseline = f"`generate`, batch {best[0]}, {best[1]} cache"
    yield Row("decoding", baseline, "tokens/s", *rate.values(), share, f"tried {tried}")


def single(bench: Bench) -> Iterator[Row]:
    engine, paths, settings = bench.cold(), bench.paths(bench.sizes.few), bench.settings
    ours, theirs, tokens = [], [], settings.max_new_tokens
    waiting = iter(paths), iter(paths)

    def our_caption() -> None:
        ours.extend(engine.map(BASE.answer, [next(waiting[0])]))

    def their_caption() -> None:
        theirs.extend(bench.stock.caption([next(waiting[1])], settings.prompt, tokens))

    floor = bench.floor(1, bench.costs.prompt, tokens)
    timers = {"ours": partial(seconds, our_caption), "theirs": partial(seconds, their_caption)}
    times = race(len(paths), timers)
    note = agreement([answer.text for answer in ours], theirs)
    yield Row("one caption", "`generate`", "s", *times.values(), floor / times["ours"], note)


def batch(bench: Bench) -> Iterator[Row]:
    """From files to texts. `generate` gets the largest batch that fits."""
    engine, settings, paths = bench.cold(), bench.settings, bench.paths(bench.sizes.captioned)
    count, tokens = len(paths), settings.max_new_tokens

    def theirs(size: int, paths: list[str] = paths) -> float:
        bench.make_room()
        parts = [paths[start : start + size] for start in range(0, len(paths), size)]
        return seconds(lambda: [bench.stock.caption(p, settings.prompt, tokens) for p in parts])

    for size in sorted(bench.sizes.batch_sizes, reverse=True):
        with suppress(torch.OutOfMemoryError):
            theirs(size, paths[:size])
            break
    ours = partial(seconds, lambda: engine.map(BASE.answer, paths))
    times = race(bench.sizes.long_repeats, {"ours": ours, "theirs": partial(theirs, size)})
    share = bench.floor(count, count * bench.costs.prompt, tokens, count) / times["ours"]
    yield Row(f"{count} captions", f"`generate`, batch {size}", "s", *times.values(), share)


def questions(bench: Bench) -> Iterator[Row]:
    engine, stock, paths = bench.cold(), bench.stock, bench.paths(bench.sizes.few)
    texts = [f"Is there a {name} in the image? Answer yes or no." for name in _OBJECTS]
    yes, found = engine.family.yes_and_no[0], {}

    def ours() -> None:
        found["ours"] = torch.cat([v.yes for v in engine.map(partial(ask, questions=texts), paths)])

    def theirs() -> None:
        found["theirs"] = torch.stack([stock.next_token(p, t)[yes] for p in paths for t in texts])

    timers = {"ours": partial(seconds, ours), "theirs": partial(seconds, theirs)}
    times = race(bench.sizes.repeats, timers)
    own = sum(len(engine.family.answer_tokens(text)) for text in texts)
    floor = bench.floor(len(paths), len(paths) * (bench.costs.prompt + own))
    note = f"P(yes) within {(found['ours'] - found['theirs'].cpu()).abs().max():.0e}"
    each = [time / len(paths) for time in times.values()]
    yield Row("6 questions an image", "a pass for each", "s", *each, floor / times["ours"], note)


def recording(bench: Bench) -> Iterator[Row]:
    engine, stock, prompt = bench.cold(), bench.stock, bench.settings.prompt
    samples = [sample for sample in bench.some(len(bench.samples)) if sample.captions]
    samples, depth = samples[: bench.sizes.recorded], engine.decoder.depth
    settings = RecordSettings(RecordSettings().layers_for(depth), tokens_per_image=10**6)
    file, rows = bench.scratch / "residuals.safetensors", {}

    def ours() -> None:
        jobs = ((s.path, partial(record, sample=s, settings=settings)) for s in samples)
        states = torch.cat([states for _, states in engine.stream(jobs)])
        save_file({"residuals": states}, file)
        rows["ours"] = len(states)

    @torch.inference_mode()
    def theirs() -> None:
        captions = [" ".join(sample.captions) for sample in samples]
        inputs = stock.inputs([sample.path for sample in samples], prompt, captions)
        output = stock.model(**inputs, output_hidden_states=True, logits_to_keep=1, use_cache=False)
        states = torch.stack([output.hidden_states[1 + layer] for layer in settings.layers], dim=2)
        save_file({"residuals": states[inputs["attention_mask"].bool()].cpu()}, file)

    timers = {"ours": partial(seconds, ours), "theirs": partial(seconds, theirs)}
    times = race(bench.sizes.repeats, timers)
    floor = bench.floor(len(samples), rows["ours"] * (1 + max(settings.layers)) / depth)
    each = [time / len(samples) for time in times.values()]
    yield Row("recording an image", "a batched pass", "s", *each, floor / times["ours"])


def agreement(ours: list[str], theirs: list[str]) -> str:
    return f"{sum(a == b for a, b in zip(ours, theirs, strict=False))} of {len(theirs)} the same"
