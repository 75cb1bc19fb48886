"""A person's word wins: verdicts, corrections and marks, through reruns, kills and other writers."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cgics_graph.batch import references, reviewing
from cgics_graph.batch.export import export
from cgics_graph.batch.folder import ChangedError, ResultFolder
from cgics_graph.batch.following import follow
from cgics_graph.batch.publishing import publish
from cgics_graph.batch.records import LabelledInstance
from cgics_graph.batch.resumable import MixedResultsError
from cgics_graph.errors import InputError
from cgics_graph.testing import ScriptedProposer
from tests.conftest import ROOT
from tests.folders import CORNER, OUT, archived, box, coco, exported, job, lines, mask_of, objects, paint, verdicts
from tests.helpers import toy_photos

NAMES = ["a.png", "b.png", "c.png", "sub/d.png"]


@pytest.fixture
def bare():
    toy_photos(*(f"photos/{name}" for name in NAMES))
    folder = ResultFolder(OUT, create=True)
    follow(folder, [Path("photos")])
    return folder


@pytest.fixture
def folder(bare):
    job()
    return bare


def bright(name, label="target"):
    return LabelledInstance.of(np.asarray(Image.open(f"photos/{name}"))[..., 0] > 127, label=label, score=1)


def test_no_rerun_replaces_a_verdict_or_a_correction(folder):
    reviewing.set_verdict(folder, "a.png", "accepted")
    reviewing.set_verdict(folder, "b.png", "rejected")
    reviewing.correct(folder, "c.png", [box(*CORNER)])
    before = verdicts()
    assert job(seed=1, redo=True, formats=["coco"]).resumed == 3
    assert verdicts() == before
    assert exported() == {"a.png": [1000], "c.png": [400], "sub__d.png": [1000]}
    assert len(archived("masks/sub/d.png.png")) == 1


def test_starting_again_with_other_classes_keeps_a_persons_class(folder):
    reviewing.correct(folder, "a.png", [box(*CORNER)])
    job(references=[{"image": "photos/b.png", "mask": bright("b.png").mask, "label": "dog"}], redo=True)
    assert folder.labels == ["dog", "target"]
    assert np.unique(mask_of("a.png")).tolist() == [0, 2]


def test_a_review_during_the_job_beats_the_prediction_in_flight(bare):
    def review(record):
        for name in set(NAMES) - {record.name}:
            other = ResultFolder(OUT)
            follow(other, [Path("photos")])
            reviewing.correct(other, name, [box(*CORNER)])

    seen = []
    job(on_result=lambda record: seen or (seen.append(record), review(record)))
    assert sorted(verdicts().values()) == ["corrected"] * 3 + ["predicted"]
    assert sorted(line["classes"][0]["area"] for line in lines()) == [400, 400, 400, 1000]


def test_two_processes_and_two_threads_lose_no_verdict():
    names = [f"{number}.png" for number in range(24)]
    toy_photos(*(f"photos/{name}" for name in names))
    job()
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from pathlib import Path\n"
        "from cgics_graph.batch import reviewing, folder\n"
        "out = folder.ResultFolder(Path('out')); print(flush=True)\n"
        "for name in sys.argv[1:]: reviewing.set_verdict(out, name, 'rejected'); out.tidy()"
    )
    folder = ResultFolder(OUT)
    threads = [
        threading.Thread(target=lambda part=part: [reviewing.correct(folder, name, []) for name in part])
        for part in (names[8:16], names[16:])
    ]
    with subprocess.Popen([sys.executable, "-c", program, *names[:8]], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert folder.counts()["rejected"] == 8
    assert folder.counts()["corrected"] == 16


def test_a_second_tab_cannot_overwrite_what_it_has_not_seen(folder):
    seen = folder.get("a.png").revision
    version = folder.version()
    reviewing.correct(ResultFolder(OUT), "a.png", [box(*CORNER)], seen)
    assert folder.version() != version
    with pytest.raises(ChangedError):
        reviewing.correct(folder, "a.png", [], seen)
    seen = folder.get("b.png").revision
    paint("b.png", CORNER)
    with pytest.raises(ChangedError):
        reviewing.set_verdict(folder, "b.png", "accepted", seen)
    assert folder.get("b.png").count == 2


def killed_copies(action, monkeypatch):
    """The project as a kill would leave it before each rename, removal or append that `action` makes."""
    copies = []

    def copying(original):
        def call(*arguments, **options):
            copies.append(Path(shutil.copytree("project", f"killed-{len(copies)}")))
            return original(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("pathlib.Path.replace", "pathlib.Path.unlink", "cgics_graph.batch.changes.append_bytes"):
            module, _, attribute = name.rpartition(".")
            owner = Path if module == "pathlib.Path" else sys.modules[module]
            patch.setattr(owner, attribute, copying(getattr(owner, attribute)))
        action()
    return copies


def test_a_kill_at_any_step_leaves_the_old_labels_or_the_new_and_never_a_false_edit(monkeypatch):
    out = Path("project/out")
    toy_photos("project/photos/a.png", "project/photos/b.png")
    job("project/photos", out, formats=["coco", "yolo"])
    folder = ResultFolder(out)

    def work():
        reviewing.correct(folder, "a.png", [box(*CORNER)])
        Path("project/photos/a.png").rename("project/photos/z.png")
        export(folder, [])

    outcomes = set()
    for copy in killed_copies(work, monkeypatch):
        assert not list(copy.rglob("*.partial"))
        assert export(ResultFolder(copy / "out"), []).notices == []
        areas = exported(out=copy / "out")
        assert sorted(path.name for path in copy.glob("out/export/images/*")) == sorted(areas)
        assert len(list(copy.glob("out/export/labels/*"))) == 2
        outcomes.add((*sorted(verdicts(copy / "out").values()), sum(map(sum, areas.values()))))
    assert outcomes == {("predicted", "predicted", 2000), ("corrected", "predicted", 1400)}


def test_a_verdict_can_be_taken_back_and_never_drops_a_correction(folder):
    reviewing.correct(folder, "a.png", [box(*CORNER)])
    steps = [
        reviewing.set_verdict(folder, "a.png", verdict).verdict for verdict in ("rejected", "predicted", "accepted")
    ]
    assert steps == ["rejected", "corrected", "corrected"]
    record = reviewing.revert(folder, "a.png")
    assert (record.verdict, record.classes[0].area) == ("predicted", 1000)
    assert len(archived("instances/a.png.json")) == 1


def test_lists_put_the_least_certain_first(folder):
    toy_photos("photos/new.png")
    Path("photos/broken.png").write_text("no photo")
    job()
    toy_photos("photos/later.png")
    follow(folder, [Path("photos")])
    with folder.editing() as edit:
        edit.save(folder.get("c.png").changed(score=0.3))
    reviewing.set_verdict(folder, "a.png", "accepted")
    order = ["broken.png", "c.png", "b.png", "new.png", "sub/d.png", "later.png", "a.png"]
    assert [record.name for record in folder.page()] == order
    assert [record.name for record in folder.page(search="SUB", order="name")] == ["sub/d.png"]
    assert reviewing.count_above(folder, 0.5) == 3
    assert reviewing.accept_above(folder, 0.5) == 3
    assert folder.counts()["predicted"] == 1


def test_a_reference_among_the_photos_counts_as_corrected(bare):
    half = bright("a.png").mask & (np.arange(96) % 2 == 0)[:, None]
    job(references=[{"image": "photos/a.png", "mask": half}])
    assert verdicts()["a.png"] == "corrected"
    assert np.array_equal(mask_of("a.png") > 0, half)
    job(references=[{"image": "photos/a.png", "mask": bright("a.png").mask}], redo=True)
    assert np.count_nonzero(mask_of("a.png")) == 1000


def test_marks_in_the_folder_are_enough_for_a_job_and_survive_their_photo(bare):
    with pytest.raises(InputError, match="--ref"):
        job(references=False)
    references.mark(bare, "a.png", [bright("a.png", "dog")], complete=True)
    Path("photos/a.png").unlink()
    assert job(references=False, limit=1).labels == ["dog"]
    assert bare.counts()["predicted"] == 1
    job(references=False, proposer=ScriptedProposer(AssertionError("asked again")))
    assert bare.counts()["predicted"] == 3
    assert references.concepts(bare) == {"dog": ["dog"]}


def test_a_partly_marked_photo_is_completed_and_is_not_exported_before(bare):
    references.mark(bare, "a.png", [box(*CORNER)], exclude=[(0, 0, 3, 3)])
    assert export(bare, ["coco"]).photos == 0
    job(references=False)
    assert verdicts()["a.png"] == "predicted"
    assert exported()["a.png"] == [400, 1000]
    assert references.marked_names(bare) == ["a.png"]
    references.unmark(bare, "a.png")
    assert not references.has_references(bare)


def test_new_concepts_renew_only_the_unreviewed_photos(folder):
    reviewing.set_verdict(folder, "a.png", "accepted")
    references.set_concepts(folder, "target", ["cat"])
    assert "3 unreviewed photos were not predicted with the present" in publish(folder)[0]
    job()
    assert [line["concept"] for line in lines()] == ["dog", "cat", "cat", "cat"]


def test_a_folder_begun_with_marks_does_not_mix_in_other_references(bare):
    references.mark(bare, "a.png", [bright("a.png")], complete=True)
    job(references=False)
    with pytest.raises(MixedResultsError, match="references"):
        job()


def test_a_job_of_one_photo_can_be_continued_without_its_references(bare):
    job("photos/a.png")
    assert job(references=False).resumed == 1
    assert bare.counts()["predicted"] == 4


def test_pausing(bare):
    toy_photos(*(f"photos/{number}.png" for number in range(6)))
    stop = threading.Event()
    job(stop=stop, on_result=lambda record: stop.set())
    assert 1 <= len(lines()) <= 3
    job()
    assert len(lines()) == 10


def test_a_second_class_reaches_every_mask_and_can_be_renamed_and_removed(folder):
    reviewing.add_class(folder, "unused")
    reviewing.correct(folder, "a.png", [box(*CORNER, " =Fig ")])
    publish(folder, ["coco"])
    assert np.unique(mask_of("b.png")).tolist() == [0, 1]
    with pytest.raises(InputError, match="in use"):
        reviewing.remove_class(folder, "=Fig")
    reviewing.remove_class(folder, "unused")
    reviewing.rename_class(folder, "target", "dog")
    assert np.unique(mask_of("a.png")).tolist() == [0, 2]
    assert [category["name"] for category in coco()["categories"]] == ["dog", "=Fig"]
    toy_photos("photos/new.png")
    assert job().resumed == 4
    assert [each.label for each in objects("new.png")] == ["dog"]


@pytest.mark.parametrize("label", ["", " ", "a\0b", "x" * 201])
def test_bad_class_names_change_nothing(folder, label):
    with pytest.raises(InputError, match="cannot name a class"):
        reviewing.correct(folder, "a.png", [box(*CORNER, label)])
    assert verdicts()["a.png"] == "predicted"


def test_the_estimate_is_not_dragged_down_by_reviewing_the_worst_first(folder):
    assert reviewing.accuracy(folder) is None
    with folder.editing() as edit:
        edit.save(folder.get("a.png").changed(score=0.2))
    reviewing.correct(folder, "a.png", [bright("a.png"), box(100, 0, 125, 40)])  # half was missed
    reviewing.set_verdict(folder, "b.png", "accepted")
    reviewing.accept_above(folder, 0.9)
    found = reviewing.accuracy(folder)
    assert found.reviewed == 2
    assert found.iou == pytest.approx((0.5 + 3) / 4)
    assert found.low < 0.5 < found.iou < found.high


def test_the_review_command(folder, cgics):
    status, text = cgics("review", OUT, "--accept", "photos/a.png", "--accept", "B.PNG", "--reject", "d.png")
    assert status == 0
    assert "1 predicted, 2 accepted, 0 corrected, 1 rejected" in text
    assert [line["verdict"] for line in lines()] == ["accepted", "accepted", "predicted", "rejected"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("review out --accept a.png --reject e.png", "Unknown photo 'e.png'"),
        ("review out --accept a.png --reject a.png", "cannot be both"),
        ("review photos --accept a.png", "not a result folder"),
        ("export out --format voc", "Choose from: coco"),
        ("export out --only rejected", "--only"),
        ("export out --val 20", "--val"),
        ("export out --min-score 80", "--min-score"),
    ],
)
def test_a_bad_command_changes_nothing(folder, cgics, arguments, message):
    status, text = cgics(*arguments.split())
    assert status == 2
    assert message in text
    assert set(verdicts().values()) == {"predicted"}
