"""`cgics eval` with settings files that declare their own models and nodes."""

import json
from pathlib import Path

import pytest
from scipy import stats

from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter
from tests.test_evaluation import episodes  # noqa: F401 (a fixture)

pytestmark = pytest.mark.usefixtures("episodes")
DECLARED = f'[graph]\nsegmenter = "{__name__}:Dogs"\n'
OFFLINE = DECLARED + f'proposer = "{__name__}:SaysDog"\n'
TRIMMED = OFFLINE + f'after.joint_prompt = ["{__name__}:trim"]\n'


class Dogs(ScriptedSegmenter):
    def __init__(self):
        super().__init__({"dog": (0.9, 1)})


class SaysDog(ScriptedProposer):
    def __init__(self):
        super().__init__(["dog"])


def trim(state, run):
    mask = state["mask"].copy()
    mask[45:] = False
    return {"mask": mask}


def compare(cgics, first, second, *more):
    Path("A.toml").write_text(first)
    Path("B.toml").write_text(second)
    return cgics("eval", "e.jsonl", "--compare", "A.toml", "B.toml", "--out", "out", *more)


def ious(side):
    lines = map(json.loads, Path("out", side, "trials.jsonl").read_text().splitlines())
    return [100 * line["intersection"] / line["union"] for line in lines if line["union"]]


def test_a_declared_graph_is_evaluated_and_its_traces_have_statistics(cgics):
    Path("cgics.toml").write_text(TRIMMED)
    status, text = cgics("eval", "e.jsonl", "--out", "out", "--protocol", "standard", "--protocol", "profile")
    report = json.loads(Path("out/report.json").read_text())
    assert status == 0
    assert "Count" in text
    assert report["segmenter"]["backend"] == "Dogs"
    assert report["mllm"] == "SaysDog"
    assert report["protocols"]["standard"][0]["mean_iou"] < 100
    assert "4 traces: " in cgics("trace", "stats", "out")[1]
    Path("cgics.toml").write_text(OFFLINE)
    assert "graph.after changed" in cgics("eval", "e.jsonl", "--out", "out")[1]


def test_two_variants_are_paired_by_episode(cgics):
    status, text = compare(cgics, OFFLINE, TRIMMED)
    report = json.loads(Path("out/report.json").read_text())
    expected = stats.ttest_rel(ious("b"), ious("a")).confidence_interval()
    gaps = sorted(b - a for a, b in zip(ious("a"), ious("b"), strict=True))
    assert status == 0
    assert report["differences"][0]["difference"] == pytest.approx(sum(gaps) / 3)
    assert report["differences"][0]["interval"] == pytest.approx([max(-100, expected.low), min(100, expected.high)])
    assert [episode["difference"] for episode in report["most_different"]] == pytest.approx([g for g in gaps if g])
    assert list(report["settings"]) == ["graph.after"]
    assert "Paired difference" in text
    assert cgics("trace", "stats", "out")[1].count("4 traces: ") == 2
    assert cgics("eval", "e.jsonl", "--config", "A.toml", "--out", "out")[0] == 2


def endpoint(url, model, secret="none"):
    return DECLARED + f'[mllm]\nbase_url = "{url}"\nmodel = "{model}"\nextra_body.token = "{secret}"\n'


def test_two_mllms_have_their_own_costs_and_resume(cgics, server):
    url = server.mllm["base_url"]
    files = endpoint(url, "small"), endpoint(url, "large", "hush-hush-hush")
    status, text = compare(cgics, *files)
    report = json.loads(Path("out/report.json").read_text())
    assert status == 0
    assert "No clear difference" in text
    assert [side["mllm"] for side in report["sides"].values()] == ["small", "large"]
    assert report["differences"][0]["b"]["tokens"] == 107
    assert not any(b"hush" in path.read_bytes() for path in Path("out").rglob("*.*"))
    compare(cgics, *files)
    assert [body["model"] for body in server.bodies] == ["small"] * 4 + ["large"] * 4


def test_an_episode_that_failed_is_not_paired(cgics):
    Path("1.png").write_bytes(b"")
    status, text = compare(cgics, OFFLINE, TRIMMED)
    assert status == 1
    assert "1 episode failed" in text
    assert json.loads(Path("out/report.json").read_text())["differences"][0]["pairs"] == 2


@pytest.mark.parametrize(
    ("variable", "message"), [("CGICS_MLLM__API_KEY", "both endpoints"), ("CGICS_MLLM__MODEL", "would override")]
)
def test_a_variable_neither_hides_a_difference_nor_shares_a_key(cgics, server, monkeypatch, variable, message):
    monkeypatch.setenv(variable, "value")
    with type(server)() as second:
        status, text = compare(cgics, endpoint(server.mllm["base_url"], "a"), endpoint(second.mllm["base_url"], "b"))
    assert status == 2
    assert message in text
    assert server.bodies == []
