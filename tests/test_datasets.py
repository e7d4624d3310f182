import json
import shutil

import pytest

from unmirage.datasets.sharegpt4v import load_sharegpt4v
from unmirage.datasets.splits import describe, load_splits
from unmirage.errors import UnmirageError
from unmirage.images import find_images
from unmirage.samples import Sample
from unmirage.settings import SplitSettings
from unmirage.storage import Place


def write_split(root, split, ids):
    (root / "annotations").mkdir(exist_ok=True, parents=True)
    images = [{"id": i, "file_name": f"{i:012}.jpg"} for i in ids]
    content = {"images": images, "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
    (root / f"annotations/instances_{split}.json").write_text(json.dumps(content))


def ids_of(splits):
    return [[sample.id for sample in split] for split in (splits.train, splits.tune, splits.test)]


def test_the_official_layout_splits_by_seed_whatever_the_order_on_disk(tmp_path):
    for name, order in ("up", 1), ("down", -1):
        write_split(tmp_path / name, "train2017", range(50)[::order])
        write_split(tmp_path / name, "val2017", range(50, 100)[::order])
    sizes = SplitSettings(train=20, tune=5, test=10)
    up, down = (ids_of(load_splits(tmp_path / name, sizes, 0)) for name in ("up", "down"))
    assert up == down != ids_of(load_splits(tmp_path / "up", sizes, 1))
    assert list(map(len, up)) == [20, 5, 10]
    assert all(int(image) >= 50 for image in up[1] + up[2])


def test_an_image_in_two_splits_is_refused(tmp_path):
    for split, ids in ("train", [1, 2]), ("tune", [3]), ("test", [2, 4]):
        write_split(tmp_path, split, ids)
    with pytest.raises(UnmirageError, match="both train and test: 2"):
        load_splits(tmp_path, SplitSettings(), 0)


def test_a_changed_file_changes_the_description_and_many_missing_ones_are_named(sample, tmp_path):
    images = find_images(shutil.copytree(sample / "tune", tmp_path / "x"))
    before, file = describe(images), tmp_path / "x" / images[0].id
    shutil.copy(images[1].path, file)
    assert describe(images) != before
    file.unlink()
    assert describe(images)[0] == (images[0].id, (), ())
    (tmp_path / "x" / images[1].id).unlink()
    with pytest.raises(UnmirageError, match=file.name):
        describe(images)


def test_sharegpt4v_keeps_every_turn_and_no_held_out_image(tmp_path):
    def record(image, *texts):
        turns = [{"from": ("human", "gpt")[i % 2], "value": text} for i, text in enumerate(texts)]
        return {"id": "x", "conversations": turns} | ({"image": image} if image else {})

    (tmp_path / "sam").mkdir()
    for name in "sam/a.jpg", "seven.jpg":
        (tmp_path / name).touch()
    records = [
        record("sam/a.jpg", "<image>\nWhat?", "A cat.", "Where?", "On a bench."),
        record("coco/train2017/000000000007.jpg", "Describe.\n<image>", "A dog."),
        record("coco/train2017/000000000008.jpg", "Describe.", "Held out."),
        record("sam/absent.jpg", "Describe.", "Absent."),
        record(None, "Hello", "Text only."),
    ]
    (file := tmp_path / "records.json").write_text(json.dumps(records))
    found = load_sharegpt4v(
        file, [Place.at(tmp_path)], {"7": str(tmp_path / "seven.jpg")}, held_out={"8"}
    )
    assert [s.captions for s in found.samples] == [("A cat.", "On a bench."), ("A dog.",)]
    assert found.samples[0].prompts == ("<image>\nWhat?", "Where?")
    assert (found.absent, found.held_out) == (1, 1)
    with pytest.raises(UnmirageError, match="--sharegpt4v-images"):
        load_sharegpt4v(file, [], {}, held_out=())


ROWS = [
    {"image": "sam/café 1.JPG", "conversations": [{"from": "human", "value": "Say <image> what"}]},
    {"conversations": []},
]
ROWS[0]["conversations"].append({"from": "gpt", "value": "A naïve cat."})


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        "\r\n " + json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "\r\n\r\n".join(map(json.dumps, ROWS)) + "\n\n",
    ],
)
def test_sharegpt4v_reads_the_same_however_it_was_saved(tmp_path, mark, text):
    (image := Place.at(tmp_path) / "sam/café 1.JPG").write(b"")
    (file := tmp_path / "records.txt").write_bytes((mark + text).encode())
    found = load_sharegpt4v(file, [Place.at(tmp_path)], {}, (), sources=["sam"])
    assert found.samples == [
        Sample("sharegpt4v/0", image.uri, ("A naïve cat.",), prompts=("Say <image> what",))
    ]
    with pytest.raises(UnmirageError, match="no image of"):
        load_sharegpt4v(file, [Place.at(tmp_path)], {}, (), sources=["coco"])


@pytest.mark.parametrize(
    "saved", [json.dumps(ROWS).encode("utf-16"), json.dumps(ROWS)[:-9].encode()]
)
def test_records_that_cannot_be_read_are_refused_with_the_cause(tmp_path, saved):
    (file := tmp_path / "records.json").write_bytes(saved)
    with pytest.raises(UnmirageError, match="not JSON or JSON Lines in UTF-8"):
        load_sharegpt4v(file, [], {}, ())


def test_a_plain_folder_is_split_at_random_or_by_its_subfolders(tmp_path):
    for index in range(30):
        (Place.at(tmp_path) / f"{('train', 'tune', 'test')[index % 3]}/{index}.png").write(b"")
    named = ids_of(load_splits(tmp_path, SplitSettings(), 0))
    assert [{key.split("/")[0] for key in ids} for ids in named] == [{"train"}, {"tune"}, {"test"}]
    (tmp_path / "more.png").touch()
    train, tune, test = ids_of(load_splits(tmp_path, SplitSettings(), 0))
    assert (len(train), len(tune), len(test), len({*train, *tune, *test})) == (22, 3, 6, 31)


def test_the_real_sharegpt4v_records_find_their_coco_images(data):
    splits = load_splits(data / "coco", SplitSettings(), 0)
    paths = {sample.id: sample.path for sample in splits.train}
    held_out = {sample.id for sample in splits.tune + splits.test}
    found = load_sharegpt4v(data / "sharegpt4v/sharegpt4v_coco_512.json", [], paths, held_out)
    assert (len(found.samples) + found.held_out, found.absent) == (4, 508)
