"""Files that earlier releases wrote. Never regenerate them: add a folder for each new format version."""

import shutil
from pathlib import Path

import pytest

from cgics_graph import Profile, Trace
from cgics_graph.batch import references
from cgics_graph.batch.export import export
from cgics_graph.batch.folder import ResultFolder
from tests.folders import OUT, exported, job, verdicts
from tests.test_profile import ask

VERSIONS = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_job_resumes_and_its_profile_and_traces_open(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    assert job(formats=["coco"]).resumed == 2
    assert ask(Profile.load("out/fitted.json"))["concept"] == "dog"
    assert Trace.load("out/traces/a.png.json").outcome.area == 1000


def test_a_stored_folder_keeps_its_verdicts_marks_and_split():
    shutil.copytree(Path(__file__).with_name("stored") / "v2", ".", dirs_exist_ok=True)
    folder = ResultFolder(OUT)
    assert export(folder, ["coco"]).notices == []
    assert verdicts() == {"a.png": "accepted", "b.png": "corrected"}
    assert references.marks_on(folder, "b.png").exclude == [(0, 0, 3, 3)]
    assert sorted(exported().values()) == [[400], [1000]]
    assert len(exported("coco-val.json")) == 1
