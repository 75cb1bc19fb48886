"""Files that earlier releases wrote. Never regenerate them: add a folder for each new format version."""

import shutil
from pathlib import Path

import pytest

from cgics_graph import Profile, Trace
from tests.folders import job
from tests.test_profile import ask

VERSIONS = sorted(Path(__file__).with_name("stored").iterdir())


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_job_resumes_and_its_profile_and_traces_open(folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    assert job(formats=["coco"]).resumed == 2
    assert ask(Profile.load("out/fitted.json"))["concept"] == "dog"
    assert Trace.load("out/traces/a.png.json").outcome.area == 1000
