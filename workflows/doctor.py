"""Says what this machine and its cluster offer, before a long job finds out."""

import os
from collections.abc import Iterator, Sequence

import tyro

from unmirage.errors import UnmirageError
from unmirage.settings import ClusterSettings, ModelSettings
from unmirage.storage import Place, cache_folder


def doctor(model: str = ModelSettings.model, out: str = ".") -> None:
    """Reports devices, precision, disk, cluster and models. It downloads no weights.

    Args:
        model: The one to check.
        out: Where runs will go.
    """
    from unmirage.provenance import versions

    print(f"{'versions':10}{', '.join(' '.join(pair) for pair in versions().items())}")
    topics = {
        "devices": devices(),
        "disk": disks(out),
        "cluster": cluster(),
        "model": models(model),
    }
    failed = []
    for topic, findings in topics.items():
        try:
            for finding in findings:
                print(f"{topic:10}{finding}")
        except UnmirageError as error:
            failed.append(topic)
            print(f"{topic:10}PROBLEM: {error}")
    if failed:
        raise UnmirageError(f"there is a problem with: {', '.join(failed)}")


def devices() -> Iterator[str]:
    import psutil
    import torch

    from unmirage.hardware import pick_device, pick_dtype

    yield f"{torch.get_num_threads()} threads, {_size(psutil.virtual_memory().available)} free"
    for index in range(torch.cuda.device_count()):
        free, total = torch.cuda.mem_get_info(index)
        yield f"{torch.cuda.get_device_name(index)}, {_size(free)} of {_size(total)} free"
    device = pick_device()
    yield f"models run on {device.type} in {str(pick_dtype(device)).removeprefix('torch.')}"


def disks(out: str) -> Iterator[str]:
    for purpose, folder in {"runs": Place.at(out), "the cache": Place.at(cache_folder())}.items():
        (probe := folder / f".doctor-{os.getpid()}").write(b"")
        probe.delete()
        yield f"{folder} can be written, for {purpose}, with {_size(folder.free())} free"


def cluster() -> Iterator[str]:
    if not os.environ.get("RAY_ADDRESS"):
        yield "RAY_ADDRESS is not set, so each job starts a private Ray on this machine"
        return
    from unmirage.actors.cluster import connect

    with connect(ClusterSettings(), "auto") as crew:
        yield f"up to {crew.workers} worker(s), each of {crew.cpus} CPUs and {crew.gpus} GPUs"


def models(name: str) -> Iterator[str]:
    from unmirage.families import family_of
    from unmirage.methods.packs import presets
    from unmirage.weights import Checkpoint

    family = family_of(checkpoint := Checkpoint(name))
    weights = "are here" if checkpoint.downloaded else "will be downloaded"
    yield f"{checkpoint.pinned} is served by {family.__name__}, and its weights {weights}"
    guarded = (preset.settings.model.partition("@")[0] for preset in presets())
    yield f"guarded without a run: {', '.join(guarded)}"


def _size(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB"


def main(argv: Sequence[str]) -> None:
    tyro.cli(doctor, args=argv, prog="unmirage doctor")
