"""Gets public data sets and SAEs from their official homes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import tyro

from unmirage.errors import UnmirageError

Name = Literal["coco", "chair", "pope", "amber", "lure", "sharegpt4v", "saes"]


def fetch(
    names: tuple[Name, ...],
    /,
    to: Path = Path("data"),
    year: Literal[2014, 2017] = 2014,
    images: int | None = None,
    mirror: str | None = None,
) -> None:
    """Gets public data sets and SAEs. The same command again carries on where it stopped.

    Args:
        names: What to get. coco comes with chair, which is CHAIR's word table.
        to: The folder that gets one for each.
        year: Of COCO. The papers report on 2014, and ShareGPT4V's images are 2017's.
        images: Only this many of COCO's, with their annotations. Whole, it is 20 GB.
        mirror: A server that has each file as MIRROR/HOST/PATH.
    """
    import httpx

    from unmirage.datasets import sources
    from unmirage.datasets.download import Downloader

    if not names:
        raise UnmirageError("name what to fetch, as in `unmirage fetch coco --images 1100`")
    if images is not None and images < 4:
        raise UnmirageError("--images must be at least 4, to train, tune and test on")
    with httpx.Client(timeout=60) as client:
        web = Downloader(client, mirror)
        for name in dict.fromkeys([*names, *["chair"] * ("coco" in names)]):
            if name == "coco":
                sources.fetch_coco(web, to / "coco", year, images)
            elif name == "saes":
                fetch_saes(sources.SAES)
            for path, url in sources.FILES.get(name, {}).items():
                web.get(url, to / path, sources.MD5.get(Path(path).name))
            print(f"{name} is in {'the Hugging Face cache' if name == 'saes' else to}")
            if steps := sources.BY_HAND.get(name):
                print(steps.format(to=to))


def fetch_saes(repositories: dict[str, str]) -> None:
    from unmirage.sae.exchange import from_hub

    for repository, files in repositories.items():
        from_hub(repository, [files])


def main(argv: Sequence[str]) -> None:
    tyro.cli(fetch, args=argv, prog="unmirage fetch")
