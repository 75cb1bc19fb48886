"""The server's guards and its answers to bad requests, and the command."""

import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest

from cgics_graph.batch.folder import ResultFolder
from cgics_graph.web import guards
from tests.web.scene import marked_folder, predict, save_photo

SQUARE = {"label": "disc", "mask": {"top": 5, "rows": [[5, 15]] * 10}}


@contextmanager
def client_of(address):
    parts = urlsplit(address)
    token = parts.query.removeprefix("token=")

    def add_token(request):
        request.url = request.url.copy_add_param("token", token)

    with httpx2.Client(
        base_url=f"http://{parts.netloc}", trust_env=False, timeout=90, event_hooks={"request": [add_token]}
    ) as client:
        client.post("/api/rescan")  # the first listing is then over
        yield client


@pytest.fixture
def client(photos, serve):
    with client_of(serve()) as client:
        yield client


def revision(client, name="a.png"):
    return client.get("/api/photo", params={"name": name, "layer": "labels"}).json()["record"]["revision"]


def test_only_the_printed_address_from_its_own_page_is_answered(client):
    assert client.base_url.host == "127.0.0.1"
    assert client.get("/").status_code == 200
    assert client.get("/", headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"}).status_code == 200
    for host in ("example.com", "localhost.example.com", ""):
        assert client.get("/api/status", headers={"Host": host}).status_code == 403
    for origin in ("http://example.com", "null", "http://127.0.0.1:1"):
        assert client.post("/api/classes/add", json={"label": "x"}, headers={"Origin": origin}).status_code == 403

    with httpx2.Client(base_url=client.base_url, trust_env=False) as stranger:
        for path in ("/", "/api/status", "/api/picture?name=a.png", "/api/status?token=wrong", "/api/status?token=é"):
            assert stranger.get(path).status_code == 401
        assert stranger.post("/api/classes/add", json={"label": "x"}).status_code == 401
        assert stranger.get("/static/%2e%2e/app.py").status_code == 404
    assert client.get("/api/status").json()["classes"] == []
    assert "default-src 'self'" in client.get("/").headers["content-security-policy"]


def test_nothing_outside_the_two_folders_is_served(photos, serve):
    save_photo("private/secret.png", 0.55)
    Path("photos/link.png").symlink_to(Path("private/secret.png").absolute())
    Path("photos/linked").symlink_to(Path("private").absolute())
    predict(marked_folder())  # as the command line does, which follows links
    with client_of(serve()) as client:
        outside = ("link.png", "linked/secret.png", "../private/secret.png", str(Path("private/secret.png").absolute()))
        for name in outside:
            for path in ("picture", "thumbnail", "photo", "trace"):
                asked = {"name": name, "labelled": True, "layer": "labels", "label": "disc"}
                assert client.get(f"/api/{path}", params=asked).status_code == 400, (name, path)

        ticket = client.post("/api/export", json={"formats": ["yolo", "labelme"]}).json()["download"]
        archive = zipfile.ZipFile(BytesIO(client.get("/api/download", params={"download": ticket}).content))
        assert any(name.endswith("b.png") for name in archive.namelist())
        assert Path("private/secret.png").read_bytes() not in map(archive.read, archive.namelist())


def test_bad_requests_get_a_message_and_change_nothing(client, monkeypatch):
    which = {"name": "a.png", "revision": revision(client)}
    view = [0, 0, 320, 240]

    def shaped(mask):
        return which | {"objects": [{"label": "disc", "mask": mask}]}

    for path, body, words in [
        ("labels", which, "objects"),
        ("labels", shaped({"top": 0, "rows": [[9, 3]]}), "ascending"),
        ("labels", shaped({"top": 0, "rows": [[0, 10**12]]}), "outside the photo"),
        ("marks", shaped({"top": 240, "rows": [[0, 1]]}), "outside the photo"),
        ("labels", which | {"name": "nowhere.png", "objects": []}, "nowhere.png"),
        ("verdict", which | {"verdict": "maybe"}, "verdict"),
        ("look", {"name": "a.png", "window": [0, 0, 999, 9]}, "not inside"),
        ("outline", {"name": "a.png", "view": view, "marks": {}}, "a box or a click"),
        ("outline", {"name": "a.png", "view": view, "marks": {"inside": [[-1, 5]]}}, "inside the photo"),
        ("accept-above", {"score": 2}, "score"),
        ("export", {"formats": ["voc"]}, "coco"),
    ]:
        answer = client.post(f"/api/{path}", json=body)
        assert answer.status_code == 400, path
        assert words in answer.json()["message"]
    assert client.post("/api/labels", content="{", headers={"Content-Type": "application/json"}).status_code == 400
    assert client.post("/api/labels", content=iter([b"{}"])).status_code == 411
    monkeypatch.setattr(guards, "MAX_BODY_BYTES", 10)
    assert client.post("/api/labels", json=which).status_code == 413
    assert revision(client) == which["revision"]


def test_a_request_on_an_old_revision_is_a_conflict(client):
    body = {"name": "a.png", "revision": revision(client), "objects": [SQUARE]}
    assert client.post("/api/labels", json=body).status_code == 200
    assert client.post("/api/labels", json=body | {"objects": []}).status_code == 409
    assert client.post("/api/marks", json=body).status_code == 409


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_command_serves_and_a_stop_loses_nothing_and_leaves_no_job_behind(photos, stop):
    command = [sys.executable, "-m", "cgics_graph", "ui", "photos", "--out", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            with client_of(process.stdout.readline().split()[-1]) as client:
                client.post("/api/labels", json={"name": "a.png", "revision": revision(client), "objects": [SQUARE]})
                assert client.post("/api/job/start", json={"task": "preview"}).status_code == 200
        finally:
            process.send_signal(stop)
        complaints = process.stderr.read()  # the job's process holds this pipe too, so it ends only when both have
    assert "Traceback" not in complaints
    assert process.returncode == (0 if stop == signal.SIGINT else -stop)
    folder = ResultFolder(Path("out"))
    assert [each.box for each in folder.objects(folder.get("a.png"))] == [(5, 5, 15, 15)]


def test_a_missing_folder_or_a_port_in_use_ends_in_a_message(cgics, client):
    assert "There is no folder nowhere" in cgics("ui", "nowhere", "--out", "other")[1]
    assert "--port" in cgics("ui", "photos", "--out", "other", "--port", client.base_url.port)[1]
    assert not Path("other").exists()
