"""Folder jobs: nothing lost, nothing redone, nothing mixed."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cgics_graph import Settings
from cgics_graph.batch import workers
from cgics_graph.batch.export import export
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.labelling import Labeller
from cgics_graph.batch.workers import dask_client
from cgics_graph.errors import InputError, OutputError
from cgics_graph.io.files import locked
from cgics_graph.segmenters import Answer
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from tests.conftest import ROOT
from tests.folders import OUT, job, lines
from tests.helpers import dog_segmenter, toy_photos


def outcome(out):
    return [(line["name"], line["score"], (out / line["mask"]).read_bytes()) for line in lines(out)]


def test_awkward_folders():
    names = ["a.jpg", "a.png", "A.PNG", "sub/a.jpg", "é b.WEBP", "x" * 250 + ".png", os.fsdecode(b"\xff.png")]
    toy_photos(*(f"photos/{name}" for name in names), "more/a.jpg")
    for stray in ("notes.txt", ".DS_Store", "._a.jpg", "broken.jpg"):
        Path("photos", stray).write_text("not a photo")
    Path("photos/loop").symlink_to(".")
    proposer = ScriptedProposer(["dog"])
    job("photos,more,photos/a.jpg", proposer=proposer, formats=["coco", "yolo"])
    good = [line for line in lines() if line["status"] == "ok"]
    assert len({line["mask"].lower() for line in good}) == 8 and len(proposer.asks) == 1
    for line in good:
        bright = np.asarray(Image.open(line["query"]))[..., 0] > 127
        assert (np.asarray(Image.open(OUT / line["mask"])) == bright * 255).all()
    assert [line["name"] for line in lines() if line["status"] == "error"] == ["broken.jpg"]
    assert len(list(OUT.glob("export/labels/*"))) == 8


def test_resuming_redoes_only_what_changed_and_keeps_the_old_result():
    toy_photos("photos/a.png", "photos/b.png", "photos/c.png")
    job()
    old = (OUT / "masks/a.png.png").read_bytes()
    with (OUT / "results.jsonl").open("a") as journal:
        journal.write('{"query": "cut sho')
    assert job(proposer=ScriptedProposer(AssertionError("asked again"))).resumed == 3
    Image.fromarray(toy_input(7)["query"]).save("photos/a.png")
    (OUT / "masks/b.png.png").write_bytes(b"")
    os.utime("photos/c.png", (1, 1))
    assert job().resumed == 1 and len(lines()) == 3
    assert [path.read_bytes() for path in OUT.glob("previous/*/masks/a.png.png")] == [old]
    Path("photos").rename("moved")
    assert job("moved").resumed == 3 and lines()[0]["query"] == "moved/a.png"


@pytest.mark.parametrize(
    ("change", "named"), [({"seed": 1}, "references"), ({"settings": {"search": {"rounds": 2}}}, "search.rounds")]
)
def test_other_inputs_are_never_mixed_in(change, named):
    toy_photos("photos/a.png", "photos/b.png")
    job()
    before = lines()
    assert job(settings={"mllm": {"timeout": 5}}).resumed == 2
    with pytest.raises(OutputError, match=named):
        job(**change)
    assert job(**change, redo=True).resumed == 0
    assert [lines(folder) for folder in OUT.glob("previous/*")] == [before]


def test_inputs_are_not_overwritten_and_outputs_are_not_inputs():
    toy_photos("photos/a.png", "photos/masks/a.png.png", "plain/a.png")
    with pytest.raises(OutputError, match="not a result of ours"):
        job(out=Path("photos"))
    for out in ("plain", "plain/out"):
        assert [len(job("plain", Path(out)).results) for _ in range(2)] == [1, 1]
    with pytest.raises(InputError, match="among this job's outputs"):
        job("plain/overlays", Path("plain"))


def test_two_jobs_cannot_share_a_folder():
    toy_photos("photos/a.png")
    with locked(OUT), pytest.raises(OutputError, match="Another job"):
        job()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_fails_midway_loses_nothing(monkeypatch, code):
    toy_photos(*(f"photos/{i}.png" for i in range(5)))

    def fail(*_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch, pytest.raises(OutputError, match=os.strerror(code)):
        job(on_progress=lambda done, total: done == 2 and patch.setattr(Path, "replace", fail))
    assert job().resumed == 2 and not list(OUT.rglob("*.partial"))


class TwoBands(ScriptedSegmenter):
    def segment(self, query, prompt, settings):
        strong = prompt.target.examples[0].photo.pixels[0, 0, 0] == 1
        band, core = np.zeros((2, 96, 128), bool)
        band[30:70] = strong
        band[10:50] |= not strong
        core[35:45] = True
        return Answer(0.9 if strong else 0.6, [(0.8, core)], band)


def test_overlaps_go_to_the_higher_score():
    toy_photos("photos/a.png")
    references = [
        reference | {"label": label}
        for reference, label in zip(toy_input(references=2)["references"], "ab", strict=True)
    ]
    references[0]["image"][0, 0], references[1]["image"][0, 0] = 0, 1
    (result,) = job(references=references, make_segmenter=lambda: TwoBands({"dog": (1, 1)})).results
    assert np.asarray(Image.open(OUT / result.mask))[[5, 20, 40, 60], 0].tolist() == [0, 1, 2, 2]
    boxes = {i["label"]: i["box"] for i in json.loads((OUT / result.instances).read_text())["instances"]}
    assert boxes == {"a": [0, 10, 128, 30], "b": [0, 30, 128, 70]}


def test_a_job_killed_three_times_ends_as_an_unbroken_one_does():
    toy_photos(*(f"photos/{i}.png" for i in range(80)))
    program = [
        sys.executable,
        "-c",
        # A shell's background jobs inherit an ignored SIGINT.
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"sys.path.insert(0, {str(ROOT)!r}); from tests.folders import job; job()",
    ]
    journal = OUT / "results.jsonl"
    for count, kill in ((3, signal.SIGKILL), (15, signal.SIGINT), (30, signal.SIGKILL)):
        with subprocess.Popen(program, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and (not journal.exists() or journal.read_text().count("\n") < count):
                time.sleep(0.005)
            process.send_signal(kill)
    assert 30 <= job().resumed < 80
    job(out=Path("unbroken"))
    assert outcome(OUT) == outcome(Path("unbroken"))


def test_a_real_cluster_survives_losing_a_worker(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    toy_photos(*(f"photos/{i}.png" for i in range(24)))
    with dask_client(None, 2) as local, dask_client(local.scheduler.address, None) as client:
        client.wait_for_workers(2)
        victim = min(client.run(os.getpid).values())

        def kill(done, total):
            if done == 8:
                os.kill(victim, signal.SIGKILL)
                while victim in client.run(os.getpid, on_error="ignore").values():
                    time.sleep(0.1)
            if done == 9:  # its replacement must get the job from the worker that has been running it
                client.wait_for_workers(2)

        job(client=client, on_progress=kill)
    job(out=Path("alone"))
    assert outcome(OUT) == outcome(Path("alone")) and len(lines()) == 24


def veto(state, run):
    return {"mask": state["mask"] & False}


def test_a_declared_variant_runs_in_a_job_and_on_workers(monkeypatch):
    from distributed import Client

    monkeypatch.syspath_prepend(ROOT)
    toy_photos("photos/a.png", "photos/b.png")
    graph = {"after": {"joint_prompt": ["tests.test_batch:veto"]}, "segmenter": "tests.helpers:dog_segmenter"}
    options = {"settings": {"graph": graph}, "make_segmenter": None}
    with Client(
        processes=False, n_workers=1, dashboard_address="127.0.0.1:0", host="127.0.0.1", protocol="tcp"
    ) as client:
        assert [result.present for result in job(client=client, **options).results] == [False, False]
    assert [result.present for result in job(out=Path("alone"), **options).results] == [False, False]
    with pytest.raises(OutputError, match=r"graph\.after"):
        job()


@pytest.mark.parametrize(("own_url", "key"), [(None, "own"), ("http://127.0.0.1:2/v1", None)])
def test_a_worker_never_gets_the_key_and_sends_its_own_only_to_its_endpoint(monkeypatch, own_url, key):
    mllm = {"base_url": "http://127.0.0.1:1/v1", "model": "m", "api_key": "secret", "extra_body": {"token": "secret"}}
    settings = Settings(mllm=mllm, graph={"after": {"joint_prompt": ["tests.test_batch:veto"]}})
    packed = pickle.dumps(Labeller(workers._without_secrets(settings)))
    assert b"secret" not in packed
    monkeypatch.setenv("CGICS_MLLM__API_KEY", "own")
    if own_url:
        monkeypatch.setenv("CGICS_MLLM__BASE_URL", own_url)
        monkeypatch.setenv("CGICS_MLLM__MODEL", "m")
    found = workers._unpacked.__wrapped__(packed).settings.mllm.api_key
    assert (found and found.get_secret_value()) == key


def test_the_segmenter_is_told_of_photos_in_batches():
    toy_photos(*(f"photos/{i}.png" for i in range(8)))
    Path("photos/0.png").write_text("not a photo")
    batches = []
    segmenter = dog_segmenter()
    segmenter.photo_batch = 3
    segmenter.encode_many = lambda photos: batches.append([photo.name for photo in photos])
    job(make_segmenter=lambda: segmenter)
    assert sorted(batches) == [["1.png", "2.png"], ["3.png", "4.png", "5.png"], ["6.png", "7.png"]]
    assert len(lines()) == 8


def test_two_releases_predictions_are_never_mixed_in_silence():
    def newer():
        segmenter = dog_segmenter()
        segmenter.info = segmenter.info.model_copy(update={"recipe": 2})
        return segmenter

    shutil.copytree(ROOT / "tests/stored/v1", ".", dirs_exist_ok=True)
    assert job(make_segmenter=newer, formats=["coco"]).resumed == 2  # there is nothing to mix yet
    Image.fromarray(toy_input(7)["query"]).save("photos/new.png")
    with pytest.raises(OutputError, match=r"segmenter\.recipe changed\. They are from release 0\.2\.0"):
        job(make_segmenter=newer)
    assert "2 by 0.2.0 or earlier" in job().notices[0]
    assert job(make_segmenter=newer, redo=True).notices == []


def test_a_copied_folder_of_format_1_finds_the_copied_photos():
    shutil.copytree(ROOT / "tests/stored/v1", "copy")
    before = lines(Path("copy/out"))
    assert export(ResultFolder(Path("copy/out")), ["coco"]).objects == 2
    for old, new in zip(before, ResultFolder(Path("copy/out")).records(), strict=True):
        assert (new.name, new.score, new.mask, new.count) == (old["name"], old["score"], old["mask"], 1)


def test_each_card_leads_to_its_trace_and_each_trace_to_its_search():
    toy_photos("photos/a.png", "photos/b.png")
    job()
    Path("photos/sub").mkdir()
    Path("photos/a.png").rename("photos/sub/a.png")
    job()
    assert "traces/sub/a.png.html" in (OUT / "review.html").read_text()
    assert '"../fit-1.html"' in (OUT / "traces/sub/a.png.html").read_text()
    assert '"fit-1.html"' in (OUT / "traces/b.png.html").read_text()
    assert (OUT / "traces/fit-1.html").exists()
