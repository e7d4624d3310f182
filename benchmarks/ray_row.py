"""What Ray adds to a stage."""

import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measure import Row, race, seconds
from unmirage.sae.record import record
from unmirage.settings import ClusterSettings, RecordSettings
from unmirage.storage import Place, join


def stage(bench: Bench) -> Iterator[Row]:
    """Both sides read cached vision features, which leaves less work to hide an overhead behind."""
    from unmirage.actors import pool
    from unmirage.actors.cluster import connect
    from unmirage.actors.meter import Meter
    from unmirage.actors.receipts import unfinished
    from unmirage.actors.tasks import Record

    captioned = [sample for sample in bench.samples if sample.captions]
    samples = (captioned * bench.sizes.stage)[: bench.sizes.stage]
    engine, cluster = bench.warm([sample.path for sample in samples]), ClusterSettings(workers=1)
    settings = RecordSettings(RecordSettings().layers_for(engine.decoder.depth))

    def loop() -> None:
        folder, held = Place.at(tempfile.mkdtemp(dir=bench.scratch)), []
        jobs = ((s.path, partial(record, sample=s, settings=settings)) for s in samples)
        for count, (_, states) in enumerate(engine.stream(jobs), 1):
            held.append({"residuals": states})
            if count % cluster.shard_size == 0 or count == len(samples):
                (folder / str(count)).write_tensors(join(held))
                held.clear()

    def on_ray(count: int) -> float:
        folder = Place.at(tempfile.mkdtemp(dir=bench.scratch))
        shards = unfinished(samples[:count], cluster.shard_size, folder)
        work = {"residuals": (Record(bench.settings, settings), folder, shards)}
        with meter.showing("residuals", count, "images"):
            return seconds(lambda: pool.write_shards(work, crew, meter))

    with connect(cluster, bench.settings.device) as crew:
        meter = Meter.start()
        on_ray(1)  # the first stage also starts Ray Data's own actors
        timers = {
            "start-up": partial(on_ray, 1),
            "ray": partial(on_ray, len(samples)),
            "loop": partial(seconds, loop),
        }
        start, ray, plain = race(bench.sizes.long_repeats, timers).values()
    work, note = f"a Ray stage, {len(samples)} images", f"start-up {start:.0f} s more"
    yield Row(work, "a plain loop", "s", ray - start, plain, note=note)
