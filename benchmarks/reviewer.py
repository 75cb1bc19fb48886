"""How much of the error do three corrections remove?

For each class of the episode files with enough photos, a job starts from the first episode's reference. A scripted
reviewer then corrects the least certain photo from its true mask and calls `improve`, three times. The error,
1 - IoU, is measured before and after on the photos that were never reviewed.

    python benchmarks/reviewer.py EPISODES.jsonl... [--class SOURCE/CATEGORY]... [--backend lite]
"""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from cgics_graph import Settings
from cgics_graph.batch import reviewing
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.improve import improve
from cgics_graph.batch.job import label_photos
from cgics_graph.batch.records import LabelledInstance
from cgics_graph.evaluation.episodes import EvalEpisode, Shot, read_episodes, read_truth
from cgics_graph.io.regions import pieces
from cgics_graph.masks import Region, iou, union
from cgics_graph.profiles.sources import Source

LABEL = "target"  # no model is told the episode's category


@dataclass(frozen=True)
class Task:
    reference: Shot
    photos: dict[str, str]
    """Each other photo's true mask."""


@dataclass(frozen=True)
class Outcome:
    remaining: int
    kept: int
    before: float
    after: float
    """The mean IoU on the remaining photos, in points."""

    @property
    def removed(self) -> float:
        """The share of the error that went."""
        return (self.after - self.before) / (100 - self.before) if self.before < 100 else 0


def tasks_of(episodes: Sequence[EvalEpisode], fewest: int, most: int | None) -> dict[str, Task]:
    """The classes that have at least `fewest` photos, counting the reference. Each job gets at most `most` of them."""
    by_class = defaultdict(list)
    for episode in episodes:
        if episode.query_mask:
            by_class[f"{episode.source}/{episode.category}"].append(episode)
    tasks = {}
    for name, own in by_class.items():
        reference = own[0].shots[0]
        # Where a photo has two masks, the query's is taken: a reference need not mark every object.
        photos = dict(shot for episode in own for shot in episode.shots)
        photos |= {episode.query_image: episode.query_mask for episode in own if episode.query_mask}
        del photos[reference[0]]
        if len(photos) + 1 >= fewest:
            tasks[name] = Task(reference, dict(list(photos.items())[:most]))
    return tasks


def play(task: Task, work: Path, settings: Settings, rounds: int, **models: Any) -> Outcome:
    """A photo runs again only after a reference was kept, and the segmenter's cache keeps its encoding."""
    (work / "photos").mkdir(parents=True)
    truths = {}
    for number, (photo, mask) in enumerate(task.photos.items()):
        name = f"{number:03}{Path(photo).suffix}"
        shutil.copy(photo, work / "photos" / name)
        truths[name] = mask
    folder = ResultFolder(work / "out", create=True)

    def scores() -> dict[str, float]:
        found = {}
        for record in folder.page("predicted", limit=-1):
            truth, counts = read_truth(truths[record.name])
            found[record.name] = 100 * iou(union(folder.objects(record), truth.shape) & counts, truth)
        return found

    image, mask = task.reference
    reference = {"image": image, "mask": read_truth(mask)[0], "orientation": "upright"}
    label_photos([work / "photos"], Source.load([reference]), folder, settings, **models)
    before = scores()
    kept = 0
    for _ in range(rounds):
        (record,) = folder.page("predicted", limit=1)
        truth = read_truth(truths[record.name])[0]
        regions = pieces(Region.of(truth)) if np.any(truth) else []
        reviewing.correct(folder, record.name, [LabelledInstance(**dict(r), label=LABEL, score=1) for r in regions])
        improvement = improve(folder, settings, **models)
        kept += sum(trial.kept for trial in improvement.trials)
        label_photos([work / "photos"], None, folder, settings, **models)
    after = scores()
    return Outcome(len(after), kept, fmean(before[name] for name in after), fmean(after.values()))


def summary(outcomes: Sequence[Outcome]) -> str:
    error = sum(100 - outcome.before for outcome in outcomes)
    pooled = sum(outcome.after - outcome.before for outcome in outcomes) / error if error else 0
    worst = min(outcome.after - outcome.before for outcome in outcomes)
    return (
        f"{len(outcomes)} classes. Error removed: {fmean(outcome.removed for outcome in outcomes):.1%} on average, "
        f"{pooled:.1%} of the mean error. Worst change of a class: {worst:+.1f} points."
    )


def main(arguments: Sequence[str] | None = None, **models: Any) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("episodes", nargs="+", type=Path)
    parser.add_argument("--class", dest="classes", action="append", help="SOURCE/CATEGORY, or either alone.")
    parser.add_argument("--list", action="store_true", help="List the classes, and run nothing.")
    parser.add_argument("--fewest", type=int, default=6, help="Skip classes with fewer photos.")
    parser.add_argument("--most", type=int, help="Label at most so many photos of a class.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--config", type=Path, help="A TOML settings file.")
    parser.add_argument("--keep", type=Path, help="Keep the result folders here, and skip the classes already there.")
    options = parser.parse_args(arguments)
    if min(options.fewest - 1, options.most or options.fewest) <= options.rounds:
        parser.error("no photo would remain: raise --fewest or --most")
    tasks = tasks_of(read_episodes(options.episodes), options.fewest, options.most)
    if options.classes:
        tasks = {name: task for name, task in tasks.items() if {name, *name.split("/")} & set(options.classes)}
    if not tasks:
        parser.error("no such class has enough photos")
    if options.list:
        print("\n".join(f"{name}: {len(task.photos)} photos and a reference" for name, task in tasks.items()))
        return

    settings = Settings(options.config, segmenter={"backend": options.backend})
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, task in tasks.items():
            work = (options.keep or Path(scratch)) / name.replace("/", "-")
            stored = work / "outcome.json"
            if not stored.exists():
                stored.write_text(json.dumps(asdict(play(task, work, settings, options.rounds, **models))))
            outcome = Outcome(**json.loads(stored.read_text()))
            outcomes.append(outcome)
            print(
                f"{name}: IoU {outcome.before:.1f} to {outcome.after:.1f} on {outcome.remaining} photos, "
                f"{outcome.removed:.0%} of the error removed, {outcome.kept} references kept",
                flush=True,
            )
    print(summary(outcomes))


if __name__ == "__main__":
    main()
