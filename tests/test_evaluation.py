import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from cgics_graph import Settings, Trace
from cgics_graph.errors import EndpointUnavailableError, InputError, OutputError
from cgics_graph.evaluation.corruptions import GROUPS
from cgics_graph.evaluation.episodes import EvalEpisode, read_episodes, read_truth
from cgics_graph.evaluation.metrics import Score, Scored, accuracy, stability, summarise
from cgics_graph.evaluation.protocols import ABLATIONS, PROTOCOLS, Trial
from cgics_graph.evaluation.runner import evaluate
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from tests.conftest import ROOT
from tests.helpers import dog_segmenter


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def row(name, category, intersection, union=100, source="all", count=None, instances=None):
    files = {"reference_image": "", "reference_mask": "", "query_image": "", "query_mask": "m"}
    episode = EvalEpisode(id=name, category=category, source=source, count=count, **files)
    score = Score(key="", intersection=intersection, union=union, instances=instances)
    return Scored("", Trial(episode, [], condition=""), score)


def test_the_four_means_and_the_cv():
    figures = accuracy([row(1, "a", 90), row(2, "a ", 1, 10), row(3, "b", 8, 10)])
    assert figures["mean_iou"] == pytest.approx(60)
    assert figures["miou_per_episode"] == pytest.approx(65)
    assert figures["miou_pooled"] == pytest.approx(50 * (91 / 110 + 0.8))
    by_source = accuracy([row(1, "a", 90, source="x"), row(2, "b", 70, source="x"), row(3, "a", 20, source="y")])
    assert by_source["mean_of_sources"] == pytest.approx(50)
    rows = [row("q1", "a", 40), row("q1", "a", 80), row("q2", "a", 100), row("q2", "a", 100)]
    assert stability(rows) == pytest.approx({"std": 10, "cv": 12.5})


def test_episodes_that_are_alone_in_their_class_still_have_an_interval():
    ious = [59, 62, 68, 74, 82, 99]
    expected = stats.ttest_1samp(ious, 0).confidence_interval()
    for interval in accuracy([row(iou, iou, iou) for iou in ious])["intervals"].values():
        assert interval == pytest.approx(list(expected))
    assert accuracy([row(1, "a", 74)])["intervals"]["mean_iou"] == [0, 100]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 100)), min_size=1, max_size=8))
def test_an_interval_holds_its_mean_and_repeating_trials_does_not_narrow_it(answers):
    rows = [row(number, category, iou) for number, (category, iou) in enumerate(answers)]
    figures = accuracy(rows)
    repeated = accuracy(rows * 3)
    for name, (low, high) in figures["intervals"].items():
        assert low - 1e-9 <= figures[name] <= high + 1e-9
        assert repeated["intervals"][name] == pytest.approx([low, high], abs=1e-6)


@pytest.mark.parametrize("classes", [[0, 1, 2, 3, 4, 5], [0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 2]])
def test_the_intervals_of_six_episodes_hold_the_truth_about_95_times_in_100(classes):
    held = 0
    for ious in np.random.default_rng(0).normal(60, 12, (200, 6)).round():
        figures = accuracy([row(n, category, iou) for n, (category, iou) in enumerate(zip(classes, ious, strict=True))])
        low, high = figures["intervals"]["miou_per_episode"]
        held += low <= 60 <= high
    assert 180 <= held <= 199


def test_the_count_error_is_the_median_over_the_episodes_that_give_a_count():
    counts = [(10, 9), (10, 12), (4, 40), (None, 3), (5, None)]
    figures = summarise([row(n, "a", 50, count=true, instances=found) for n, (true, found) in enumerate(counts)])
    assert figures["count_error"] == pytest.approx(20)
    assert figures["counted"] == 3


@pytest.fixture
def episodes():
    """Three episodes that the scripted segmenter gets right, and one whose target is absent."""
    for i in range(4):
        pixels = toy_input(i)["query"]
        truth = (pixels[..., 0] > 127) * 255
        truth[truth.any(1).argmax()] = 128  # a row of the answer is ignored
        save(f"{i}.png", pixels)
        save(f"m{i}.png", truth)
    save("dark.png", pixels * 0)
    shot = {"category": "<b>", "reference_image": "0.png", "reference_mask": "m0.png", "count": 2}
    records = [shot | {"id": f"<i>/{i}", "query_image": f"{i}.png", "query_mask": f"m{i}.png"} for i in (1, 2, 3)]
    records.append(shot | {"id": "absent", "query_image": "dark.png", "query_mask": None})
    Path("e.jsonl").write_text("\r\n\r\n".join(map(json.dumps, records)), encoding="utf-8-sig")
    return read_episodes([Path("e.jsonl")])


def run(episodes, proposer=None, settings=None, segmenter=None, **options):
    proposer = proposer or ScriptedProposer(["cat", "dog"])
    segmenter = segmenter or dog_segmenter()
    return evaluate(episodes, Path("out"), settings or Settings(), proposer=proposer, segmenter=segmenter, **options)


def never_asked():
    return ScriptedProposer(AssertionError("asked again"))


def test_every_protocol_runs_and_resumes(episodes):
    report = run(episodes, protocols=list(PROTOCOLS))
    (first,) = report["protocols"]["standard"]  # and no "held-out third"
    assert first["mean_iou"] == 100
    assert first["empty_on_absent"] == 100
    assert first["wrongly_empty"] == 0
    assert first["count_error"] == 50
    assert [r["condition"] for r in report["protocols"]["ablation"]] == [*ABLATIONS, "full"]
    assert report["protocols"]["selection"][0]["present_targets"] == 9
    assert report["errors"] == {}
    assert run(episodes, never_asked(), protocols=list(PROTOCOLS)) == report
    with pytest.raises(OutputError, match=r"search\.rounds"):
        run(episodes, settings=Settings(search={"rounds": 1}))


def test_each_source_has_its_own_row(episodes):
    episodes[0].source = "x"
    rows = run(episodes)["protocols"]["standard"]
    assert [(r["source"], r["trials"]) for r in rows] == [("all", 4), ("x", 1), ("(no source)", 3)]


@pytest.mark.parametrize("name", ["1.png", "m1.png", "dark.png"])
def test_an_unreadable_file_is_a_failure_and_no_kind_of_answer(episodes, name):
    Path(name).write_bytes(b"not a picture")
    report = run(episodes, protocols=["standard", "corruption"])
    first = report["protocols"]["standard"][0]
    assert first["errors"] == 1
    assert first["wrongly_empty"] == 0
    assert first["mean_iou"] == 100
    assert first.get("empty_on_absent") == (None if name == "dark.png" else 100)
    assert first["mean_iou_failures_as_zero"] == pytest.approx(100 if name == "dark.png" else 200 / 3)
    assert name in "".join(report["errors"].values())


def test_a_report_is_written_when_every_episode_fails(episodes):
    Path("m0.png").write_bytes(b"")
    assert len(run(episodes, protocols=list(PROTOCOLS))["errors"]) == 4
    assert "No episode was answered" in Path("out/report.html").read_text()


def test_an_empty_true_mask_means_that_the_target_is_absent(episodes):
    episodes[-1].query_mask = episodes[-1].query_image
    first = run(episodes)["protocols"]["standard"][0]
    assert first["wrongly_empty"] == 0
    assert first["empty_on_absent"] == 100


def test_object_128_of_a_mask_of_ids_is_not_ignored():
    Image.fromarray(np.arange(300, dtype=np.uint16).reshape(15, 20)).save("ids.png")
    assert read_truth("ids.png")[0].sum() == 299


def test_protocols_with_no_trial_are_refused(episodes):
    with pytest.raises(InputError, match="No episode suits"):
        run(episodes[-1:], protocols=["ablation"])


def test_degraded_trials_are_reported_and_tried_again(episodes):
    def after(refinement):
        segmenter = ScriptedSegmenter({"animal": (0.6, 1), "dog": (0.9, 1)})
        return run(episodes, ScriptedProposer(["animal"], {"animal": refinement}), segmenter=segmenter)

    assert len(after(EndpointUnavailableError("down"))["degraded"]) == 4
    assert "4 episodes degraded" in Path("out/report.html").read_text()
    assert after(["dog"])["degraded"] == []
    traces = [Trace.load(path) for path in Path("out/traces").iterdir()]
    assert [trace.selection.chosen.phrase for trace in traces] == ["dog"] * 4


def test_traces_are_saved_with_pictures_for_the_standard_protocol(episodes):
    run(episodes[:1], protocols=["standard", "corruption"])
    lines = [json.loads(line) for line in Path("out/trials.jsonl").read_text().splitlines()]
    pictured = [bool(Trace.load(Path("out", line["trace"])).query.thumbnail) for line in lines]
    assert pictured == [True] + [False] * len(GROUPS)


def test_a_new_recipe_is_scored_again_and_the_old_trials_are_kept(episodes):
    def trials_after(recipe):
        segmenter = dog_segmenter()
        segmenter.info = segmenter.info.model_copy(update={"recipe": recipe})
        run(episodes, segmenter=segmenter)
        return len(Path("out/trials.jsonl").read_text().splitlines())

    assert [trials_after(recipe) / len(episodes) for recipe in (1, 2, 2, 1)] == [1, 2, 2, 2]


def test_a_folder_of_version_1_resumes_whole():
    shutil.copytree(ROOT / "tests/stored/v1/evaluation", ".", dirs_exist_ok=True)
    journal = Path("out/trials.jsonl").read_bytes()
    old = json.loads(Path("out/report.json").read_text())
    new = run(read_episodes([Path("episodes.jsonl")]), never_asked(), protocols=["standard", "corruption"])
    for figure in ("mean_iou", "miou_pooled", "miou_per_episode", "empty_on_absent", "wrongly_empty", "seconds"):
        assert new["protocols"]["standard"][0][figure] == pytest.approx(old["protocols"]["standard"][0][figure])
    assert Path("out/trials.jsonl").read_bytes() == journal
    assert len(read_episodes([Path("out/episodes.used.jsonl")])) == 3


@pytest.mark.parametrize(("group", "name"), [(group, name) for group in GROUPS for name in GROUPS[group]])
def test_each_corruption_changes_the_reference_repeatably(group, name):
    image, mask = toy_input()["references"][0].values()
    first, again = (GROUPS[group][name](image, mask, np.random.default_rng(1)) for _ in range(2))
    assert all(map(np.array_equal, first, again))
    assert first[1].any()
    assert first[0].shape[:2] == mask.shape
    assert not (np.array_equal(first[0], image) and np.array_equal(first[1], mask))
