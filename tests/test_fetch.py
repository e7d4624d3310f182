"""`unmirage fetch`, against a server on loopback."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZipFile

import pytest

from tests.test_cli import refusal
from unmirage.datasets import sources
from unmirage.datasets.splits import describe, load_splits
from unmirage.settings import SplitSettings
from unmirage.workflows.cli import main


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, start = self.server, int(self.headers["Range"][6:-1])
        server.requests.append((name := self.path.rpartition("/")[2], start))
        if name not in server.files:
            return self.send_error(404)
        body = server.files[name][start * server.ranges :]
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        server.drops -= 1
        return self.wfile.write(body[:10] if server.drops >= 0 else body)

    def log_message(self, *_):
        pass


def zipped(files):
    with ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def coco():
    files, labels = {"synonyms.txt": b"cat, kitten", "chair.jsonl": b"{}"}, {}
    for split, ids in ("train2014", range(6)), ("val2014", range(6, 16)):
        images = [{"id": i, "file_name": f"COCO_{split}_{i:012}.jpg"} for i in ids]
        files |= {image["file_name"]: b"picture" for image in images}
        files[f"{split}.zip"] = zipped({f"{split}/{i['file_name']}": b"picture" for i in images})
        for kind, label in ("instances", {"category_id": 1}), ("captions", {"caption": "A cat."}):
            content = {"images": images, "annotations": [{"image_id": i, **label} for i in ids]}
            content["categories"] = [{"id": 1, "name": "cat"}]
            labels[f"annotations/{kind}_{split}.json"] = json.dumps(content)
    return files | {"annotations_trainval2014.zip": zipped(labels)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.drops, server.ranges = coco(), [], 0, True
        sums = {name: hashlib.md5(content).hexdigest() for name, content in server.files.items()}
        monkeypatch.setattr(sources, "MD5", {n: sums[n] for n in sources.MD5.keys() & sums.keys()})
        server.flags = "--to", str(tmp_path), "--mirror", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def sizes(root):
    splits = load_splits(root, SplitSettings(), 0)
    images = splits.train + splits.tune + splits.test
    assert all(len(stamp) == 5 for stamp in describe(images))
    assert {(image.objects, image.captions) for image in images} == {(("cat",), ("A cat.",))}
    return len(splits.train), len(splits.tune) + len(splits.test)


def test_some_of_coco_and_then_all_of_it_make_a_root_to_run_on(server, tmp_path):
    main(["fetch", "coco", "--images", "9", *server.flags])
    assert sizes(tmp_path / "coco") == (4, 5)
    assert (tmp_path / "coco/synonyms.txt").read_text() == "cat, kitten"
    main(["fetch", "coco", *server.flags])
    server.requests.clear()
    main(["fetch", "coco", "--images", "9", *server.flags])
    assert (sizes(tmp_path / "coco"), server.requests) == ((6, 10), [])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_is_carried_on(server, tmp_path, ranges):
    server.files["lure_for_gen.jsonl"], server.drops, server.ranges = bytes(range(99)), 4, ranges
    assert "cannot fetch" in refusal("fetch", "lure", *server.flags)
    assert not (tmp_path / "lure/lure.jsonl").exists()
    main(["fetch", "lure", *server.flags])
    assert (tmp_path / "lure/lure.jsonl").read_bytes() == bytes(range(99))
    assert server.requests[-1][1] == (40 if ranges else 10)


def test_a_wrong_or_absent_file_is_refused_and_not_kept(server, tmp_path):
    server.files["synonyms.txt"] = b"<html>Sign in</html>"
    assert "not the file that was published" in refusal("fetch", "chair", *server.flags)
    assert "404" in refusal("fetch", "pope", *server.flags)
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_what_cannot_be_fetched_is_explained(server, tmp_path, capsys):
    server.files |= {path.rpartition("/")[2]: b"[]" for path in sources.FILES["amber"]}
    main(["fetch", "amber", *server.flags])
    assert f"Unpack them into {tmp_path}/amber/images" in capsys.readouterr().out
    assert (tmp_path / "amber/query/query_generative.json").exists()
