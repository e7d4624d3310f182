import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.metrics.properties import seeded
from unmirage import records
from unmirage.coco import Coco, is_coco
from unmirage.errors import UnmirageError
from unmirage.records import normal_id, read_records
from unmirage.samples import Sample

LAYOUTS = [
    lambda rows: json.dumps(rows),
    lambda rows: json.dumps(rows, indent=2),
    lambda rows: json.dumps({row["id"]: {"answer": row["answer"]} for row in rows}),
    lambda rows: "\n".join(json.dumps(row, ensure_ascii=False) for row in rows),
    lambda rows: "\n\n".join(json.dumps(row) for row in rows) + "\n \n",
]


@seeded
@given(
    answers=st.lists(st.text(), min_size=1, max_size=4),
    layout=st.sampled_from(LAYOUTS),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_every_layout_gives_the_same_rows(tmp_path_factory, answers, layout, encoding, newline):
    rows = [{"id": str(number), "answer": text} for number, text in enumerate(answers)]
    path = tmp_path_factory.getbasetemp() / "réponses 1.TXT"
    path.write_text(layout(rows), encoding=encoding, newline=newline)
    assert [record.fields for record in read_records(path)] == rows


@seeded
@given(st.integers(0, 10**9))
def test_every_spelling_of_an_id_is_the_same(n):
    files = [f"COCO_val2014_{n:012}.jpg", f"val2017/{n:012}.JPG", f"C:\\coco\\{n:012}.png"]
    assert {normal_id(value) for value in [n, float(n), f" {n}", f"{n:012}", *files]} == {str(n)}


@pytest.mark.parametrize("key", ["a/1.jpg", "1.jpg", "v1_0", "0a7", "1.10"])
def test_other_ids_stay(key):
    assert normal_id(key) == key


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("[]", "no rows"),
        ('{"id": 1, "answer": "a"}\n{"id": 2, "ans', "line 2"),
        ('["yes"]', "row 1: expected an object"),
        ('{"7": "a", "7": "b"}', "duplicate ids: 7"),
        ('{"id": 1, "reply": "a"}', 'needs "answer", but has id, reply'),
        ('{"id": 1, "answer": null}', '"answer" should be text'),
    ],
)
def test_a_bad_file_names_the_cause(write, content, cause):
    with pytest.raises(UnmirageError, match=f"bad.json.*{cause}"):
        [record.text("answer") for record in read_records(write("bad.json", content))]


def test_unreadable_files_are_refused(tmp_path, write, monkeypatch):
    with pytest.raises(UnmirageError, match="cannot read"):
        read_records(tmp_path / "absent.json")
    (tmp_path / "wide.json").write_text("[]", encoding="utf-16")
    with pytest.raises(UnmirageError, match="save it as UTF-8"):
        read_records(tmp_path / "wide.json")
    monkeypatch.setattr(records, "MAX_BYTES", 4)
    with pytest.raises(UnmirageError, match="over the limit"):
        read_records(write("large.json", [{"id": 1}]))


def test_coco_gives_sorted_samples_with_distinct_objects(write_coco):
    objects = {10: ["dog", "cat", "dog"], 9: []}
    root = write_coco("val2017", objects, ["cat", "dog", "cow"], {10: "A dog.\n"})
    coco = Coco(root)
    assert is_coco(root) and not is_coco(root / "val2017")
    assert (coco.splits, coco.categories) == (("val2017",), ("cat", "dog", "cow"))
    assert coco.samples("val2017") == [
        Sample("9", str(root / "val2017/000000000009.jpg"), (), ()),
        Sample("10", str(root / "val2017/000000000010.jpg"), ("A dog.",), ("dog", "cat")),
    ]
    with pytest.raises(UnmirageError, match='no split "val", only val2017'):
        coco.samples("val")


def test_an_annotation_of_no_image_is_refused(write, tmp_path):
    labels = {"categories": [{"id": 1, "name": "cat"}], "images": []}
    annotations = [{"image_id": 5, "category_id": 1}]
    write("annotations/instances_a.json", {**labels, "annotations": annotations})
    with pytest.raises(UnmirageError, match=r"not in COCO's format.*'5'"):
        Coco(tmp_path).samples("a")


def test_coco_agrees_with_pycocotools(data):
    from pycocotools.coco import COCO

    official = COCO(data / "coco/annotations/instances_tune.json")
    expected = {
        str(image): {official.cats[a["category_id"]]["name"] for a in official.imgToAnns[image]}
        for image in official.imgs
    }
    assert {s.id: set(s.objects) for s in Coco(data / "coco").samples("tune")} == expected
