"""Label many photos into a result folder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from cgics_graph.batch.beginning import RELEASE, begin, begin_predicting
from cgics_graph.batch.edits import take_in_edits
from cgics_graph.batch.export import check_formats, refresh_exports
from cgics_graph.batch.folder import ResultFolder
from cgics_graph.batch.following import follow_photos
from cgics_graph.batch.labelling import Labeller
from cgics_graph.batch.marks import read_guidance
from cgics_graph.batch.photos import find_photos
from cgics_graph.batch.pipeline import results_of
from cgics_graph.batch.predictions import store
from cgics_graph.batch.publishing import publish
from cgics_graph.batch.records import CURRENT_PROFILE, JOB_FILE, Result, has_content
from cgics_graph.batch.references import has_references
from cgics_graph.batch.resumable import job_lock
from cgics_graph.batch.review import searches_of
from cgics_graph.batch.spilling import DiskList
from cgics_graph.batch.teaching import fit_once, gather, remember
from cgics_graph.batch.workers import in_process, on_cluster
from cgics_graph.errors import InputError
from cgics_graph.io.references import Example
from cgics_graph.mllm.base import Proposer
from cgics_graph.models.info import ModelInfo
from cgics_graph.profiles.sources import Source
from cgics_graph.runtime.provenance import made_with
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import MllmSettings, Settings


@dataclass
class Summary:
    results: DiskList[Result]
    """Of this call's photos, whenever they were done."""
    resumed: int
    segmenter: ModelInfo
    notices: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)


def label_photos(
    places: Sequence[Path],
    source: Source | None,
    out: Path | ResultFolder,
    settings: Settings,
    *,
    formats: Sequence[str] = (),
    search_each: bool = False,
    redo: bool = False,
    limit: int | None = None,
    stop: Event | None = None,
    client: Any = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    on_result: Callable[[Result], None] = lambda record: None,
    make_segmenter: Callable[[], Segmenter] | None = None,
    proposer: Proposer | None = None,
) -> Summary:
    """Run or resume a job on the photos that are new, failed or stale. Reviewed ones are never run again.

    Args:
        places: Photos, or folders of them. With none, the photos that the folder already has records of.
        source: What to look for. With None, the folder's own references and marks.
        out: The result folder. Others may review it while the job runs.
        formats: Exports to write, besides those written before.
        redo: Move the predictions to `previous/` and start again.
        limit: Run only so many photos, spread over the folder, as a preview.
        stop: Once it is set, the job ends after the photos in hand.
        client: A Dask client, whose workers then label the photos.
    """
    check_formats(formats)
    if search_each and client:
        raise InputError("A cluster's workers do not call the MLLM, so they cannot search for each photo.")
    if places and not DiskList(find_photos(places)):
        raise InputError(f"There are no photos in {', '.join(map(str, places))}.")
    if "thumbnails" not in settings.trace.model_fields_set:
        settings = settings.merged({"trace": {"thumbnails": True}})
    folder = _open(out, source)
    with job_lock(folder.path):
        notices = take_in_edits(folder)
        describe = partial(_describe, settings.model_copy(update={"mllm": MllmSettings()}), make_segmenter)
        info, photo_batch = client.submit(describe, pure=False).result() if client else describe()
        if client and not make_segmenter and not settings.graph.segmenter:  # every machine must make the same choice
            settings = settings.merged({"segmenter": {"backend": info.backend}})
        inputs = made_with(settings, info, with_mllm=source is not None and source.profile is None)
        begin(folder, inputs, source, redo)
        folder.use_bands(settings.photos.bands)

        followed = follow_photos(folder, places, count_all_pages=True)
        recorded = (record.name for record in folder.records() if not record.missing)
        names = DiskList(followed.names if places else recorded)
        todo = _to_do(folder, names)
        resumed = len(names) - len(todo)
        if any(record.state != "error" for record in folder.named(todo)):
            begin_predicting(folder, inputs)
        if todo:
            # If the job is killed, the exports must not hold what has just left the records.
            notices += refresh_exports(folder, interim=True).notices
            run = Run(settings, proposer, make_segmenter() if make_segmenter else None)
            fits = not search_each and bool(client or len(names) > 1 or folder.job.fitted)
            plan = _plan(folder, source, run, fits, search_each)
            labeller = replace(
                plan.labeller, searches=searches_of(folder), make_segmenter=make_segmenter, proposer=proposer
            )
            todo = _spread(folder, todo, limit) if limit else todo
            on_progress(resumed, resumed + len(todo))
            with on_cluster(labeller, client) if client else in_process(labeller) as workers:
                blanks = (_blank(folder.find(name), plan.guidance) for name in todo)
                results = results_of(filter(None, blanks), workers, photo_batch, stop or Event())
                for count, done in enumerate(results, resumed + 1):
                    on_result(store(folder, done, plan.references, run))
                    on_progress(count, resumed + len(todo))
        if source:
            remember(folder, source)
        notices += followed.notices + publish(folder, formats)
        records = DiskList(folder.named(names))
        return Summary(records, resumed, info, list(dict.fromkeys(notices)), folder.labels)


def _open(out: Path | ResultFolder, source: Source | None) -> ResultFolder:
    if isinstance(out, ResultFolder):
        folder = out
    elif source or (out / JOB_FILE).exists():
        folder = ResultFolder(out, create=True)
    else:
        folder = None
    if folder is None or not (source or has_references(folder)):
        raise InputError("Give references (--ref) or a profile (--profile), or mark a photo with `cgics ui`.")
    return folder


def _describe(settings: Settings, make_segmenter: Callable[[], Segmenter] | None) -> tuple[ModelInfo, int]:
    segmenter = Run(settings, None, make_segmenter() if make_segmenter else None).segmenter
    return segmenter.info, getattr(segmenter, "photo_batch", 1)  # a user's segmenter need not subclass ours


def _to_do(folder: ResultFolder, names: Iterable[str]) -> DiskList[str]:
    guidance = folder.job.guidance

    def is_done(record: Result) -> bool:
        if record.reviewed:
            return True
        outputs = [record.mask, record.overlay, record.instances, *(finding.trace for finding in record.classes)]
        is_whole = all(has_content(folder.path / name) for name in outputs if name)
        return record.status == "ok" and record.guidance == guidance and is_whole

    return DiskList(record.name for record in folder.named(names) if not is_done(record))


def _spread(folder: ResultFolder, todo: DiskList[str], limit: int) -> DiskList[str]:
    """A few photos from all over the folder. Marked and failed ones would show nothing new."""
    telling = DiskList(record.name for record in folder.named(todo) if record.state != "error" and not record.marks)
    names = telling or todo
    count = min(limit, len(names))
    positions = {step * len(names) // count for step in range(count)}
    return DiskList(name for position, name in enumerate(names) if position in positions)


@dataclass(frozen=True)
class _Plan:
    labeller: Labeller
    references: Mapping[str, Sequence[Example]]
    guidance: str


def _plan(folder: ResultFolder, source: Source | None, run: Run, fits: bool, search_each: bool) -> _Plan:
    """What to give the graph, after any search that is due."""
    guidance = read_guidance(folder)
    if search_each and (source is None or guidance.digest):
        raise InputError("--search-each needs --ref, and a folder with no marks or concepts of its own.")
    profile = source.profile if source else None
    if source and profile is None and (fits or guidance.digest):
        profile = fit_once(folder, source, run)
    if source and not guidance.digest:
        references = Source.load(None, profile, source.labels).targets if profile else source.targets
        labeller = Labeller(run.settings, source.input(profile), folder.labels, bool(profile and profile.degraded))
        return _Plan(labeller, references, "")
    if source:
        remember(folder, source)
    teaching = gather(folder, guidance, run)
    profile = teaching.profile()
    with folder.editing(durable=False) as edit:
        edit.put(CURRENT_PROFILE, profile.model_dump_json(indent=1))
    labeller = Labeller(run.settings, {"profile": profile}, folder.labels, teaching.degraded)
    return _Plan(labeller, teaching.given, guidance.digest)


def _blank(record: Result | None, guidance: str) -> Result | None:
    """A record for the prediction to fill in, unless the photo has been reviewed since the job began."""
    if record is None or record.reviewed:
        return None
    whereabouts = record.model_dump(include={"query", "name", "source", "page", "pages"})
    return Result(**whereabouts, status="pending", guidance=guidance, release=RELEASE)
