import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from unmirage.workflows.score import main


@pytest.fixture
def write(tmp_path):
    """Writes a string as it is, a list as JSON Lines, and a dict as JSON."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((json.dumps(content) if isinstance(content, dict) else content).encode())
        return path

    return write


@pytest.fixture
def write_coco(write, tmp_path):
    """Writes one split from a map of image id to objects, and returns the root."""

    def write_coco(split, objects, categories, captions=None, file_name="{:012}.jpg"):
        images = [{"id": key, "file_name": file_name.format(key)} for key in objects]
        annotations = [
            {"image_id": key, "category_id": categories.index(name), "segmentation": [[0.5, 1.5]]}
            for key, names in objects.items()
            for name in names
        ]
        declared = [{"id": number, "name": name} for number, name in enumerate(categories)]
        instances = {"images": images, "annotations": annotations, "categories": declared}
        write(f"coco/annotations/instances_{split}.json", instances)
        if captions:
            rows = [{"image_id": key, "caption": text} for key, text in captions.items()]
            write(f"coco/annotations/captions_{split}.json", {"annotations": rows})
        for image in images:
            write(f"coco/{split}/{image['file_name']}", "")
        return tmp_path / "coco"

    return write_coco


@pytest.fixture
def score(capsys):
    """Runs `unmirage score`, and returns the object that it prints."""

    def score(name, answers, truth, *flags):
        main([name, str(answers), "--truth", str(truth), "--json", *map(str, flags)])
        return json.loads(capsys.readouterr().out)

    return score


class ChatHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request["prompt"] = request["messages"][0]["content"]
        request["authorization"] = self.headers["Authorization"]
        self.server.requests.append(request)
        reply = self.server.reply(request)
        if isinstance(reply, int):
            status, body = reply, {"error": {"message": f"refused {request['authorization']}"}}
        else:
            status, body = 200, {"choices": [{"message": {"role": "assistant", "content": reply}}]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """A chat endpoint on loopback. Its `reply` maps a request to a text, or to an error status."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatHandler) as server:
        server.requests = []
        server.flags = [
            *("--judge-url", f"http://127.0.0.1:{server.server_port}/v1"),
            *("--judge-model", "grader", "--judge-cache", tmp_path / "cache"),
        ]
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
