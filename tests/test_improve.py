"""Learning from reviews, with a segmenter that finds the colours under its references' masks."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cgics_graph import Profile, Settings
from cgics_graph.batch import references, reviewing
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.improve import improve
from cgics_graph.batch.resumable import MixedResultsError
from cgics_graph.segmenters import Answer
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter
from tests.conftest import ROOT
from tests.folders import OUT, SIZE, box, job, lines, verdicts

# Red apples, green apples, and leaves.
RED, GREEN, LEAF = box(0, 0, 20, 20), box(40, 0, 60, 20), box(80, 0, 120, 60)


class ByColour(ScriptedSegmenter):
    def __init__(self):
        super().__init__({"dog": (0.9, 1)})

    def segment(self, query, prompt, settings):
        marked = np.concatenate([each.photo.pixels[each.mask][:, 0] for each in prompt.target.examples])
        return Answer(0.9, [(0.9, np.isin(query.pixels[..., 0], marked))])


MODELS = {"make_segmenter": ByColour, "proposer": ScriptedProposer(["dog"])}


def photo(path, number, things=(RED, GREEN, LEAF)):
    pixels = np.full((*SIZE, 3), number, np.uint8)
    for thing in things:
        pixels[thing.window] = 200 + thing.box[0] // 4
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def run(**options):
    return job(references=[{"image": "ref.png", "mask": RED.mask}], **MODELS | options)


@pytest.fixture
def folder():
    photo("ref.png", 0, [RED])
    for number, name in enumerate("abcde", 1):
        photo(f"photos/{name}.png", number)
    run()
    return ResultFolder(OUT)


def areas():
    return {line["name"][0]: line["classes"][0]["area"] for line in lines()}


def test_a_reference_that_helps_is_kept_and_only_unreviewed_photos_run_again(folder):
    for name in ("a.png", "b.png"):
        reviewing.correct(folder, name, [RED, GREEN])
    reviewing.set_verdict(folder, "c.png", "rejected")
    first = improve(folder, Settings(), **MODELS).trials[0]
    assert (first.kept, first.before, first.after, first.checked_on) == (True, 0.5, 1, 1)
    assert run(proposer=ScriptedProposer(AssertionError("asked again"))).resumed == 3
    assert areas() == {"a": 800, "b": 800, "c": 400, "d": 800, "e": 800}
    assert len(Profile.load(OUT / "current.profile.json").target().references) == 3
    assert not improve(folder, Settings(), **MODELS).changed


def test_a_reference_that_hurts_is_not_kept(folder):
    reviewing.correct(folder, "a.png", [RED, GREEN, LEAF])
    reviewing.correct(folder, "b.png", [RED, GREEN])
    trials = improve(folder, Settings(), **MODELS).trials
    assert [(trial.name, trial.kept) for trial in trials] == [("a.png", False), ("b.png", True)]


def test_a_reference_that_spoils_the_marked_photo_is_not_kept():
    photo("ref.png", 0, [RED, LEAF])
    for number, name in enumerate("abc", 1):
        photo(f"photos/{name}.png", number)
    job(references=[{"image": "ref.png", "mask": RED.mask, "complete": True}], **MODELS)
    folder = ResultFolder(OUT)
    for name in ("a.png", "b.png"):
        reviewing.correct(folder, name, [RED, LEAF])
    trial = improve(folder, Settings(), **MODELS).trials[0]
    assert trial.after > trial.before
    assert not trial.kept


def test_a_class_is_judged_in_competition_with_the_others():
    class Greedy(ByColour):
        """Alone, "red" also takes the green apples, less surely than "green" does."""

        def segment(self, query, prompt, settings):
            answer = super().segment(query, prompt, settings)
            if prompt.target.examples[0].label == "green":
                return answer
            return Answer(0.6, [(0.6, RED.mask), (0.6, GREEN.mask)])

    models = MODELS | {"make_segmenter": Greedy}
    photo("ref.png", 0)
    for number, name in enumerate("ab", 1):
        photo(f"photos/{name}.png", number)
    marked = {"red": RED, "green": GREEN}
    job(references=[{"image": "ref.png", "mask": one.mask, "label": label} for label, one in marked.items()], **models)
    folder = ResultFolder(OUT)
    for name in ("a.png", "b.png"):
        reviewing.set_verdict(folder, name, "accepted")
    assert {trial.before for trial in improve(folder, Settings(), **models).trials} == {1}


def test_one_review_is_no_evidence(folder):
    reviewing.correct(folder, "a.png", [RED, GREEN])
    (trial,) = improve(folder, Settings(), **MODELS).trials
    assert (trial.kept, trial.checked_on) == (False, 0)
    assert folder.counts()["stale"] == 0


def test_a_learnt_reference_follows_its_review(folder):
    for name in ("a.png", "b.png"):
        reviewing.correct(folder, name, [RED, GREEN])
    improve(folder, Settings(), **MODELS)
    reviewing.correct(folder, "a.png", [LEAF])
    assert references.marks_on(folder, "a.png").objects == [LEAF]
    reviewing.set_verdict(folder, "a.png", "rejected")
    assert references.marked_names(folder) == ["b.png"]


def test_other_settings_are_refused_before_any_trial(folder):
    with pytest.raises(MixedResultsError, match=r"search\.rounds"):
        improve(folder, Settings(search={"rounds": 1}), **MODELS)


def test_the_commands_continue_one_another(cgics):
    Path("cgics.toml").write_text('[graph]\nsegmenter = "tests.test_improve:ByColour"\n')
    photo("ref.png", 0, [RED])
    Image.fromarray(RED.mask).save("mask.png")
    for number, name in enumerate("abc", 1):
        photo(f"photos/{name}.png", number)
    cgics("segment", "photos", "--ref", "ref.png", "mask.png", "--concept", "dog", "--out", OUT, "--export", "csv")
    for name in "ab":
        Image.fromarray(RED.mask | GREEN.mask).save(OUT / f"masks/{name}.png.png")
    status, text = cgics("improve", OUT)
    assert status == 0
    assert "estimated from 2 reviewed: 0.50" in text
    assert "a.png (target): IoU 0.50 to 1.00 on 1 other reviewed: kept." in text
    photo("photos/d.png", 4)
    assert cgics("segment", "photos", "--out", OUT)[0] == 0
    assert list(verdicts().values()) == ["corrected", "corrected", "predicted", "predicted"]
    assert (OUT / "export/counts.csv").read_text().count(",800,") == 4


def test_the_benchmark_of_a_reviewer(capsys):
    photo("ref.png", 0, [RED])
    Image.fromarray(RED.mask).save("ref-mask.png")
    Image.fromarray(RED.mask | GREEN.mask).save("truth.png")
    reference = {"reference_image": "ref.png", "reference_mask": "ref-mask.png", "query_mask": "truth.png"}
    episodes = []
    for number, category in enumerate(["apple"] * 5 + ["rare"], 1):
        photo(f"{number}.png", number)
        episodes.append({"id": str(number), "category": category, "query_image": f"{number}.png", **reference})
    Path("episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    runpy.run_path(str(ROOT / "benchmarks/reviewer.py"))["main"](["episodes.jsonl"], **MODELS)
    assert capsys.readouterr().out.splitlines() == [
        "all/apple: IoU 50.0 to 100.0 on 2 photos, 100% of the error removed, 2 references kept",
        "1 classes. Error removed: 100.0% on average, 100.0% of the mean error. Worst change of a class: +50.0 points.",
    ]
