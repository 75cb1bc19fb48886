"""The command line's manners, the manual and the examples."""

import re
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

from cgics_graph import Settings
from cgics_graph.runtime import run
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter
from tests.conftest import ROOT
from tests.helpers import dog_segmenter, toy_files
from tests.mock_server import says

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("statement", "absent"),
    [("from cgics_graph import graph", {"torch", "openai"}), ("import cgics_graph.cli.app", {"numpy", "pydantic"})],
)
def test_importing_is_light_and_sets_up_no_logging(statement, absent):
    program = f"{statement}; import logging, sys; assert not logging.root.handlers; print(*sys.modules)"
    assert not absent & set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("segment nowhere --ref ref.png mask.png --out out", "no file or folder nowhere"),
        ("segment query.png --ref ref.png [red]x.png --out out", "[red]x.png"),
        ("segment query.png --out out", "--ref"),
        ("segment query.png --ref ref.png mask.png --out ref.png", "Cannot write"),
        ("segment query.png --ref ref.png mask.png --out out --set search.round=1", "Did you mean 'rounds'"),
        ("segment query.png --ref ref.png mask.png --out out --export voc", "Choose from: coco"),
        ("fit --ref ref.png mask.png --out ref.png --overwrite", "not valid JSON"),
        ("eval --out out", "Give either"),
    ],
)
def test_bad_commands_end_in_a_message(cgics, arguments, message):
    toy_files()
    status, text = cgics(*arguments.split())
    assert status == 2 and message in text


@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("mcp", "mcp --root .", "mcp"),
        ("distributed", "segment . --ref ref.png mask.png --out o --workers 2", "cluster"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(module, command, extra):
    toy_files()
    program = f"import sys; sys.modules[{module!r}] = None; from cgics_graph.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *command.split()], capture_output=True, text=True)
    assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr


def test_ctrl_c_does_not_wait_for_a_hung_endpoint(server, tiny_sam3):
    toy_files()
    asked, released = threading.Event(), threading.Event()
    server.behave = lambda body: (asked.set(), released.wait(100), says())[-1]
    command = f"segment query.png --ref ref.png mask.png --out o --backend sam3 --set segmenter.weights={tiny_sam3}"
    command += f" --model m --base-url {server.mllm['base_url']}"
    log = Path("stderr.txt")  # a pipe that nobody reads can fill with progress bars, and block the command
    arguments = [sys.executable, "-m", "cgics_graph", *command.split()]
    with log.open("wb") as stderr, subprocess.Popen(arguments, stderr=stderr) as process:
        assert asked.wait(90)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130 and b"Traceback" not in log.read_bytes()
    released.set()


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    text = (ROOT / "docs/settings.md").read_text()
    assert [name for _, section in Settings() for name in type(section).model_fields if f"`{name}`" not in text] == []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), (page, link)


@pytest.fixture
def stand_ins(monkeypatch):
    """The files that the manual names, and scripted models in place of the real ones."""
    monkeypatch.setattr(run, "load_proposer", lambda settings: ScriptedProposer(["dog"]))
    monkeypatch.setattr(run, "load_segmenter", lambda settings: dog_segmenter())
    toy_files()
    for old, new in (("ref", "dog.jpg"), ("mask", "dog.png"), ("query", "park.jpg"), ("query", "cat.jpg")):
        Image.open(f"{old}.png").save(new)
    Path("cgics-demo").mkdir()
    Image.fromarray(data.coins()).save("cgics-demo/coins.png")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_manuals_python_runs(page, stand_ins):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), names)
    assert names["out"]["present"]


def test_the_manuals_settings_files_load():
    blocks = [block for page in PAGES for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    for block in blocks:
        Path("cgics.toml").write_text(block)
        assert Settings().model_dump(exclude_defaults=True)
    assert blocks


def example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_host_agent_example(stand_ins, monkeypatch, capsys, server):
    call = {
        "name": "segment_by_example",
        "arguments": '{"query": "park.jpg", "reference_image": "dog.jpg", "reference_mask": "dog.png"}',
    }
    replies = [{"tool_calls": [{"id": "1", "type": "function", "function": call}]}]
    server.behave = lambda body: (
        200,
        {
            "choices": [
                {
                    "message": {"role": "assistant"}
                    | (replies.pop() if replies else {"content": body["messages"][-1]["content"]})
                }
            ]
        },
    )
    text = example("host_agent.py", monkeypatch, capsys, server.mllm["base_url"], "m", "Is dog.jpg's dog in park.jpg?")
    assert 'Found "dog"' in text and "A mask of" in text


def test_the_mllm_swap_example(monkeypatch, capsys, server):
    monkeypatch.setattr(run, "load_segmenter", lambda settings: dog_segmenter())
    toy_files()
    url = server.mllm["base_url"]
    text = example("swap_mllm.py", monkeypatch, capsys, "ref.png", "mask.png", "query.png", url, "small", url, "large")
    assert [body["model"] for body in server.bodies] == ["small", "large"] and "large" in text


def test_the_custom_segmenter_example(monkeypatch, capsys):
    assert example("custom_segmenter.py", monkeypatch, capsys).strip() == "red: 1200 pixels"


def test_the_prune_rule_example(stand_ins, monkeypatch, capsys):
    monkeypatch.setattr(run, "load_proposer", lambda settings: ScriptedProposer(["cat", "dog", "pet"]))
    scores = {"cat": (0.6, 1), "dog": (0.7, 1), "pet": (0.65, 1)}
    monkeypatch.setattr(run, "load_segmenter", lambda settings: ScriptedSegmenter(scores))
    text = example("prune_rule.py", monkeypatch, capsys, "ref.png", "mask.png", "query.png")
    assert text.splitlines() == ["built in: dog, after 4 requests", "beam: dog, after 2 requests"]


@pytest.mark.parametrize(("answer", "pixels"), [("Yes.", 1000), ("No, it is a cat.", 0), ("Not sure", 1000)])
def test_the_mask_check_example(monkeypatch, capsys, server, answer, pixels):
    monkeypatch.setattr(run, "load_segmenter", lambda settings: dog_segmenter())
    monkeypatch.setenv("CGICS_MLLM__BASE_URL", server.mllm["base_url"])
    monkeypatch.setenv("CGICS_MLLM__MODEL", "m")
    server.behave = lambda body: says() if len(server.bodies) == 1 else says(answer)
    toy_files()
    text = example("check_mask.py", monkeypatch, capsys, "ref.png", "mask.png", "query.png")
    assert text.splitlines() == [f"The MLLM said: {answer}", f"{pixels} pixels"]
    assert str(server.bodies[1]).count("base64,") == 2
