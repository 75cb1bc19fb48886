"""The episodes that a report shows in pictures. Their full-size pictures and trace pages go into `cases/`."""

from dataclasses import dataclass, field
from pathlib import Path

from cgics_graph.errors import InputError
from cgics_graph.evaluation.episodes import read_truth
from cgics_graph.evaluation.metrics import Scored
from cgics_graph.evaluation.trials import reference_as_shown
from cgics_graph.io.drawing import COLOURS, data_url, encode, overlay, shrink
from cgics_graph.io.files import write
from cgics_graph.io.images import Bands, load_photo
from cgics_graph.masks import Pixels
from cgics_graph.pages.trace import trace_page
from cgics_graph.tracing.schema import Trace
from cgics_graph.tracing.wording import counted

TRUTH_COLOUR = COLOURS[4]
THUMBNAIL_SIDE = 300


@dataclass
class Picture:
    caption: str
    thumbnail: str
    full: str
    trace: str | None = None


@dataclass
class Case:
    anchor: str
    title: str
    summary: str
    absent: bool
    files: list[tuple[str, str]]
    pictures: list[Picture] = field(default_factory=list)


@dataclass
class Gallery:
    out: Path
    seed: int
    bands: Bands | None
    cases: list[Case] = field(default_factory=list)

    def add(self, summary: str, answers: dict[str, tuple[Scored, Path]]) -> Case:
        """One trial, with each named answer to it and the folder that holds that answer's trace."""
        row, _ = next(iter(answers.values()))
        case = Case(f"case-{len(self.cases) + 1}", row.trial.episode.id, summary, row.absent, _files(row))
        self.cases.append(case)
        try:
            self._draw(case, row, answers)
        except InputError as error:  # a file has gone since its trial, which must not cost the report
            case.summary += f" {error}"
        return case

    def _draw(self, case: Case, row: Scored, answers: dict[str, tuple[Scored, Path]]) -> None:
        trial = row.trial
        pixels, mask = reference_as_shown(trial, 0, self.seed, self.bands)
        reference = load_photo(trial.shots[0][0] if pixels is None else pixels, bands=self.bands).pixels
        caption = "Reference" if len(trial.shots) == 1 else f"The first of {len(trial.shots)} references"
        if trial.corruption:
            caption += f", after {trial.corruption[1]}"
        self._keep(case, caption, overlay(reference, mask, TRUTH_COLOUR, alpha=0.25))

        query = load_photo(trial.episode.query_image, bands=self.bands).pixels
        truth = read_truth(trial.episode.query_mask)[0] if trial.episode.query_mask else None
        for name, (answer, folder) in answers.items():
            drawn = overlay(query, answer.score.mask.mask) if answer.score.mask else query
            if truth is not None:
                drawn = overlay(drawn, truth, TRUTH_COLOUR, alpha=0)
            picture = self._keep(case, f"{name}: {describe(answer)}", drawn)
            if trace := _trace(answer, folder):
                picture.trace = picture.full.removesuffix(".jpg") + ".html"
                write(self.out / picture.trace, trace_page(trace), sync=False)

    def _keep(self, case: Case, caption: str, pixels: Pixels) -> Picture:
        name = f"cases/{case.anchor}-{len(case.pictures)}.jpg"
        write(self.out / name, encode(pixels), sync=False)
        case.pictures.append(Picture(caption, data_url(shrink(pixels, THUMBNAIL_SIDE), quality=70), name))
        return case.pictures[-1]


def verdict(row: Scored) -> str:
    if row.absent:
        return "The target was absent, " + ("yet a mask was drawn." if row.score.present else "and rightly not found.")
    if not row.score.present:
        return "The target was there, yet the answer was empty."
    return f"IoU {100 * row.score.iou:.0f}%."


def describe(row: Scored) -> str:
    score, true_count = row.score, row.trial.episode.count
    facts = [f'looked for "{score.concept}"' if score.concept else "by example alone"]
    if not score.present:
        facts.append("found nothing")
    elif score.instances is not None:
        facts.append(f"found {counted(score.instances, 'object')}")
    if true_count:
        facts[-1] += f" ({true_count} are there)"
    facts.append(f"confidence {100 * score.score:.0f}%")
    if score.degraded:
        facts.append("degraded")
    return ", ".join(facts)


def _files(row: Scored) -> list[tuple[str, str]]:
    episode = row.trial.episode
    files = [("Class", episode.category)]
    for image, mask in row.trial.shots:
        files += [("Reference", image), ("Its mask", mask)]
    return [*files, ("Query", episode.query_image), ("True mask", episode.query_mask or "none")]


def _trace(row: Scored, folder: Path) -> Trace | None:
    """None if the trial has no trace, or if a later run of it has replaced the trace."""
    if not row.score.trace:
        return None
    try:
        trace = Trace.load(folder / row.score.trace)
    except InputError:
        return None
    return trace if trace.run_id == row.score.run_id else None
