import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.mock_server import MockServer

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def clean_surroundings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("CGICS_", "OPENAI_", "LANGSMITH_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cgics_graph.runtime.stash.durable_folder", lambda: tmp_path / "cache/cgics-graph/paused")


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


@pytest.fixture(scope="session")
def tiny_sam3(tmp_path_factory):
    from cgics_graph.testing.sam3 import save_tiny_sam3

    return save_tiny_sam3(tmp_path_factory.mktemp("sam3"))


@pytest.fixture(scope="session")
def formats():
    folder = ROOT.parent / "shared" / "data" / "formats"
    if not folder.is_dir():
        pytest.skip("the development data is not beside the checkout")
    return folder


@pytest.fixture
def cgics(monkeypatch, capsys):
    """Run the command line in this process. Returns its exit status and all that it printed."""
    from cgics_graph.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["cgics", *map(str, arguments)])
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, "".join(capsys.readouterr())

    return run
