"""Where each public data set lives, and how it is laid out once fetched."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import msgspec

from unmirage.datasets.download import Downloader
from unmirage.progress import progress_bar
from unmirage.storage import Place

_GITHUB = "https://raw.githubusercontent.com"
_COCO = "https://s3.amazonaws.com/images.cocodataset.org"  # its own domain has no certificate
_AMBER = "annotations.json relation.json safe_words.txt query/query_generative.json"

FILES = {
    "chair": {
        "coco/synonyms.txt": f"{_GITHUB}/LisaAnne/Hallucination/master/data/synonyms.txt",
        "chair/save.jsonl": f"{_GITHUB}/wiarae/SAVE/59fefa299af3f7837d243a7c79389942f0c58299"
        "/chair/chair.jsonl",
    },
    "pope": {
        f"pope/{name}": f"{_GITHUB}/RUCAIBox/POPE/main/output/coco/{name}"
        for name in (f"coco_pope_{kind}.json" for kind in ("random", "popular", "adversarial"))
    },
    "amber": {
        f"amber/{name}": f"{_GITHUB}/junyangwang0410/AMBER/534babf6bbfcce2e735c26289dedfb21cef3c939"
        f"/data/{name}"
        for name in (*_AMBER.split(), "query/query_discriminative.json")
    },
    "lure": {
        "lure/lure.jsonl": f"{_GITHUB}/wiarae/SAVE/7720313084770bcca201684330430c8d1c4bf255"
        "/lure_for_gen.jsonl"
    },
    "sharegpt4v": {
        name: f"https://huggingface.co/datasets/Lin-Chen/ShareGPT4V/resolve/main/{name}"
        for name in (
            "sharegpt4v_instruct_gpt4-vision_cap100k.json",
            "share-captioner_coco_lcs_sam_1246k_1107.json",
        )
    },
}
"""By data set, each file's URL by its path."""

SAES = {
    "flybamboo/vlm-saes": "*.pkl",
    "lmms-lab/llama3-llava-next-8b-hf-sae-131k": "model.layers.24/*",
}

MD5 = {
    "synonyms.txt": "fdf03d16beb2507696d1b881c958904d",
    "annotations_trainval2014.zip": "0a379cfc70b0e71301e0f377548639bd",
    "train2014.zip": "0da8c0bd3d6becc4dcb32757491aca88",
    "val2014.zip": "a3d79f5ed8d289b7a7554ce06a5782b3",
    "annotations_trainval2017.zip": "f4bbac642086de4f52a3fdda2de5fa2c",
    "train2017.zip": "cced6f7f71b7629ddf16f17bbcfab6b2",
    "val2017.zip": "442b8da7639aecaf257c1dceb8ba8c80",
}

BY_HAND = {
    "amber": "AMBER's images are behind a link in https://github.com/junyangwang0410/AMBER. "
    "Unpack them into {to}/amber/images.",
    "sharegpt4v": "ShareGPT4V's COCO images come with `unmirage fetch coco --year 2017`. Those of "
    "SAM, LLaVA and the others have terms of their own: follow the data guide of "
    "https://huggingface.co/datasets/Lin-Chen/ShareGPT4V, and unpack them into {to}/sam, "
    "{to}/llava and so on. Recording uses the sources that are there.",
}

_HELD_OUT_SHARE = 0.55
"""Of a few images, those taken from COCO's val, which the tune and test splits come from."""


def fetch_coco(web: Downloader, root: Path, year: int, images: int | None) -> None:
    """Whole, or that many images with annotations that list only them."""
    labels = _archive(web, root, "annotations", f"annotations_trainval{year}.zip")
    held_out = round(_HELD_OUT_SHARE * (images or 0))
    with ZipFile(labels) as archive:
        for split, count in (f"train{year}", (images or 0) - held_out), (f"val{year}", held_out):
            files = [f"annotations/{kind}_{split}.json" for kind in ("captions", "instances")]
            contents = {name: archive.read(name) for name in files}
            if images is None:
                _all_images(web, root, split)
            elif not (root / f".{split}.whole").exists():
                contents = _some_images(web, root / split, contents, count)
            for name, content in contents.items():
                (Place.at(root) / name).write(content)


def _archive(web: Downloader, root: Path, folder: str, name: str) -> Path:
    return web.get(f"{_COCO}/{folder}/{name}", root / ".archives" / name, MD5[name])


def _all_images(web: Downloader, root: Path, split: str) -> None:
    if not (whole := root / f".{split}.whole").exists():
        file = _archive(web, root, "zips", f"{split}.zip")
        with ZipFile(file) as archive, progress_bar(split, len(archive.filelist), "files") as bar:
            for member in archive.filelist:
                archive.extract(member, root)
                bar.update()
        whole.touch()
        file.unlink()


def _some_images(
    web: Downloader, folder: Path, contents: dict[str, bytes], count: int
) -> dict[str, bytes]:
    """Those with the lowest ids, which say nothing of a picture, so a larger count adds to them."""
    cut = {}
    for name, content in contents.items():
        whole = msgspec.json.decode(content)
        chosen = sorted(whole["images"], key=lambda image: image["id"])[:count]
        ids = {image["id"] for image in chosen}
        labels = [label for label in whole["annotations"] if label["image_id"] in ids]
        cut[name] = json.dumps(whole | {"images": chosen, "annotations": labels}).encode()

    def get(name: str) -> None:
        web.get(f"{_COCO}/{folder.name}/{name}", folder / name, quiet=True)

    with ThreadPoolExecutor(8) as fetchers, progress_bar(folder.name, len(chosen), "images") as bar:
        for _ in fetchers.map(get, (Path(image["file_name"]).name for image in chosen)):
            bar.update()
    return cut
