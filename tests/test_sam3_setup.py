"""A first run on SAM3: finding and loading its weights, choosing it, and `cgics doctor`."""

import gzip
import pickle
import shutil
import sys
from pathlib import Path

import httpx2
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError

from cgics_graph import Settings
from cgics_graph.cli import diagnosis
from cgics_graph.errors import SetupError
from cgics_graph.segmenters import backends, load_segmenter
from cgics_graph.segmenters.sam3 import meta
from cgics_graph.segmenters.sam3 import segmenter as module
from cgics_graph.segmenters.sam3.checkpoint import VOCABULARY
from cgics_graph.settings import SegmenterSettings
from cgics_graph.testing.sam3 import meta_checkpoint, random_sam3, tiny_config
from tests.test_sam3 import PHOTO, tiny


def test_metas_checkpoint_loads_and_a_wrong_one_is_refused(monkeypatch):
    monkeypatch.setattr(module, "Sam3Config", tiny_config)
    Path(VOCABULARY).write_bytes(gzip.compress(b"#version\n"))
    checkpoint, settings = (
        meta_checkpoint(random_sam3(tiny_config())),
        SegmenterSettings(weights="sam3.pt", dtype="float32", device="cpu"),
    )
    torch.save(checkpoint | {"tracker.x": torch.ones(1)}, "sam3.pt")
    assert module.Sam3Segmenter.load(settings).presence(PHOTO, ["cat"]) == pytest.approx(
        tiny().presence(PHOTO, ["cat"])
    )
    for stored, message in (
        (dict(list(checkpoint.items())[1:]), "lacks key"),
        (checkpoint | {"detector.extra": torch.ones(1)}, "unknown key detector.extra"),
        ({"code": pickle.Pickler}, "plain tensors"),
    ):
        torch.save(stored, "sam3.pt")
        with pytest.raises(SetupError, match=message):
            module.Sam3Segmenter.load(settings)


def test_the_hubs_layout_with_a_tracker_beside_the_detector_loads(tiny_sam3):
    from safetensors.torch import save_file
    from transformers import Sam3VideoConfig

    shutil.copytree(tiny_sam3, "video")
    weights = {f"detector_model.{name}": value for name, value in random_sam3(tiny_config()).state_dict().items()}
    save_file(weights | {"tracker_model.x": torch.ones(1)}, "video/model.safetensors", {"format": "pt"})
    Sam3VideoConfig(detector_config=tiny_config()).save_pretrained("video")
    loaded = module.Sam3Segmenter.load(SegmenterSettings(weights="video", dtype="float32", device="cpu"))
    assert loaded.presence(PHOTO, ["cat"]) == pytest.approx(tiny().presence(PHOTO, ["cat"]))


def hub_says(monkeypatch, status):
    def answer(url, **_):
        if status is None:
            raise httpx2.ConnectError("no network")
        if status != 200:
            raise HfHubHTTPError("no", response=httpx2.Response(status, request=httpx2.Request("HEAD", url)))

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", answer)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))


def test_a_named_back_end_never_falls_back(monkeypatch):
    hub_says(monkeypatch, 401)
    with pytest.raises(SetupError, match=r"request access at .*facebook/sam3.*hf auth login"):
        load_segmenter(SegmenterSettings(backend="sam3"))
    monkeypatch.setitem(sys.modules, "sam3", None)
    with pytest.raises(SetupError, match="facebookresearch/sam3"):
        load_segmenter(SegmenterSettings(backend="sam3-meta"))


def test_auto(monkeypatch, tiny_sam3):
    assert backends.choose(SegmenterSettings(device="cpu"))[0] == "lite"
    monkeypatch.setattr(backends, "pick_device", lambda name: torch.device("cuda"))
    for status, backend in ((200, "sam3"), (403, "lite")):
        hub_says(monkeypatch, status)
        assert backends.choose(SegmenterSettings())[0] == backend
    for status in (None, 503):
        hub_says(monkeypatch, status)
        assert backends.choose(SegmenterSettings(weights=tiny_sam3))[0] == "sam3"
        with pytest.raises(SetupError, match="Cannot choose"):
            backends.choose(SegmenterSettings())


def test_doctor_verifies_the_weights_and_tries_the_endpoint(cgics, tiny_sam3, server, monkeypatch):
    hub_says(monkeypatch, 403)
    options = ["--backend", "sam3", "--base-url", server.mllm["base_url"], "--model", "m"]
    status, text = cgics("doctor", "--verify", *options, "--set", f"segmenter.weights={tiny_sam3}")
    assert status == 0
    assert "relative errors" in text
    assert "calls a cat: dog" in text
    status, text = cgics("doctor", *options)
    assert status == 1
    assert "FAIL  sam3 weights" in text


@pytest.fixture
def metas_package(monkeypatch):
    """Makes an importable `sam3` with the files that we look for, and no model."""

    def install(builder="", vocabulary=True):
        files = {
            "__init__.py": "",
            "model_builder.py": f"{builder}\nbuild_sam3_image_model = None",
            "model/sam3_image_processor.py": "Sam3Processor = None",
            "perflib/fused.py": "",
            "assets/notes.txt": "",
        }
        for name, text in files.items():
            path = Path("site/sam3", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        if vocabulary:
            Path("site/sam3/assets", VOCABULARY).write_bytes(gzip.compress(b"#version\n"))
        monkeypatch.syspath_prepend(Path("site").resolve())

    yield install
    for name in [name for name in sys.modules if name.partition(".")[0] == "sam3"]:
        del sys.modules[name]


def test_a_checkpoint_that_metas_code_downloaded_is_used_offline(monkeypatch, metas_package):
    hub_says(monkeypatch, None)
    metas_package()
    monkeypatch.setattr(module, "Sam3Config", tiny_config)
    repository, commit = Path("hub/models--facebook--sam3"), "a" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "snapshots" / commit / "config.json").write_text("{}")
    torch.save(meta_checkpoint(random_sam3(tiny_config())), repository / "snapshots" / commit / "sam3.pt")

    loaded = module.Sam3Segmenter.load(SegmenterSettings(dtype="float32", device="cpu"))
    assert loaded.presence(PHOTO, ["cat"]) == pytest.approx(tiny().presence(PHOTO, ["cat"]))
    assert loaded.info.models == {"facebook/sam3": commit}
    monkeypatch.setattr(backends, "pick_device", lambda name: torch.device("cuda"))
    assert backends.choose(SegmenterSettings())[0] == "sam3"


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        ({"builder": "import a_missing_module"}, "a_missing_module"),
        ({"builder": "import sam3.perflib.fused"}, "forces bfloat16"),
        ({"vocabulary": False}, "lacks assets"),
    ],
)
def test_a_copy_of_metas_package_that_cannot_work_is_told_which_commit_does(package, cause, metas_package):
    metas_package(**package)
    with pytest.raises(SetupError, match=f"{cause}.*setuptools<81.*sam3@{meta.COMMIT}"):
        load_segmenter(SegmenterSettings(backend="sam3-meta", device="cpu", dtype="float32"))


def checks(**segmenter):
    return {check.name: check for check in diagnosis.diagnose(Settings(segmenter=segmenter))}


@pytest.mark.parametrize(("backend", "free", "verdict"), [("sam3", 9, "ok"), ("sam3", 1, "FAIL"), ("lite", 1, "ok")])
def test_doctor_reports_free_gpu_memory(backend, free, verdict, monkeypatch):
    hub_says(monkeypatch, 200)
    monkeypatch.setattr(diagnosis, "pick_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free * 2**30, 24 * 2**30))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
    memory = checks(backend=backend, dtype="bfloat16")["GPU memory"]
    assert memory.verdict == verdict
    assert f"{free}.0 of 24.0 GiB free on Card" in memory.detail


@pytest.mark.parametrize(
    ("device", "name", "verdict"), [("auto", "device and precision", "FAIL"), ("cpu", "GPU", "note")]
)
def test_doctor_reports_a_driver_that_is_too_old(device, name, verdict, monkeypatch):
    hub_says(monkeypatch, 200)
    for owner in ("models.compute", "cli.diagnosis"):
        monkeypatch.setattr(f"cgics_graph.{owner}.driver_fault", lambda: "The NVIDIA driver is too old.")
    found = checks(device=device)[name]
    assert found.verdict == verdict
    assert "driver is too old" in found.detail
