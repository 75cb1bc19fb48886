"""Label many photos into a result folder."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cgics_graph.batch.export import FORMATS, export
from cgics_graph.batch.folder import ResultFolder, digest, stamp
from cgics_graph.batch.labelling import MAX_CLASSES, Labeller
from cgics_graph.batch.photos import Query, find_photos
from cgics_graph.batch.records import Job, Result
from cgics_graph.batch.review import write_review
from cgics_graph.batch.workers import Workers, in_process, on_cluster
from cgics_graph.errors import InputError, unknown
from cgics_graph.io.files import locked, read_bytes, write
from cgics_graph.mllm.base import Proposer
from cgics_graph.models.info import ModelInfo
from cgics_graph.profiles.fitting import fit_source
from cgics_graph.profiles.profile import Profile
from cgics_graph.profiles.sources import Source
from cgics_graph.runtime.provenance import made_with
from cgics_graph.runtime.run import Run
from cgics_graph.segmenters import load_segmenter
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import SegmenterSettings, Settings


@dataclass
class Summary:
    results: list[Result]
    """Of this call's photos, whenever they were done."""
    resumed: int
    segmenter: ModelInfo
    notices: list[str] = field(default_factory=list)


def label_photos(
    places: Sequence[Path],
    source: Source,
    out: Path,
    settings: Settings,
    *,
    formats: Sequence[str] = (),
    search_each: bool = False,
    redo: bool = False,
    client: Any = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    make_segmenter: Callable[[], Segmenter] | None = None,
    proposer: Proposer | None = None,
) -> Summary:
    """Run or resume a job. With a Dask `client`, the photos are labelled on its workers."""
    for name in set(formats).difference(FORMATS):
        raise InputError(unknown("export format", name, FORMATS))
    if len(source.labels) > MAX_CLASSES:
        raise InputError(f"There are {len(source.labels)} classes; the limit is {MAX_CLASSES}.")
    if search_each and client:
        raise InputError("A cluster's workers do not call the MLLM, so they cannot search for each photo.")
    if "thumbnails" not in settings.trace.model_fields_set:
        settings = settings.merged({"trace": {"thumbnails": True}})
    queries = find_photos(places)
    with locked(out):
        folder = ResultFolder(out)
        queries = folder.claim(queries)
        describe = partial(_info, settings.segmenter, make_segmenter)
        info = client.submit(describe, pure=False).result() if client else describe()
        if client and not make_segmenter:  # every machine must make the same choice
            settings = settings.merged({"segmenter": {"backend": info.backend}})
        inputs = made_with(settings, info, with_mllm=source.profile is None) | source.identity()
        job = folder.begin(Job(labels=source.labels, made_with=inputs), redo)
        pending = [query for query in queries if not folder.is_done(query)]
        folder.tidy()
        resumed = len(queries) - len(pending)
        if pending:
            labeller = Labeller(settings, make_segmenter=make_segmenter, proposer=proposer)
            profile = source.profile
            if profile is None and not search_each and (client or len(queries) > 1 or job.fitted):
                run = Run(settings, proposer, make_segmenter() if make_segmenter else None)
                profile = _fitted(folder, job, source, run)
            labeller.inputs, labeller.degraded = source.inputs(profile), bool(profile and profile.degraded)
            on_progress(resumed, len(queries))
            with on_cluster(labeller, client) if client else in_process(labeller) as workers:
                for done, (result, files) in enumerate(_results(pending, workers), resumed + 1):
                    folder.add(result, files)
                    on_progress(done, len(queries))
            folder.tidy()
        write_review(out, job.labels, folder.results.values())
        notices = export(out, job.labels, list(folder.results.values()), formats)
        return Summary([folder.results[query.name] for query in queries], resumed, info, notices)


def _info(settings: SegmenterSettings, make_segmenter: Callable[[], Segmenter] | None) -> ModelInfo:
    return (make_segmenter() if make_segmenter else load_segmenter(settings)).info


def _fitted(folder: ResultFolder, job: Job, source: Source, run: Run) -> Profile:
    """Search once and keep the outcome, so that a resumed job goes on with the same concepts."""
    path = folder.path / "fitted.json"
    if job.fitted is None:
        profile = fit_source(source, run)
        for number, trace in enumerate(profile.traces, 1):
            write(folder.path / "traces" / f"fit-{number}.json", trace.model_dump_json())
        profile.save(path)
        folder.save_job(job.model_copy(update={"fitted": digest(read_bytes(path))}))
    return Profile.load(path)


def _results(pending: Sequence[Query], workers: Workers) -> Iterator[tuple[Result, dict[str, bytes]]]:
    """Results as they come, with only a few photos in memory at a time."""
    flying: dict[Future[Any], Result] = {}

    def landed() -> Iterator[tuple[Result, dict[str, bytes]]]:
        for future in wait(flying, return_when=FIRST_COMPLETED).done:
            blank = flying.pop(future)
            try:
                yield future.result()
            except workers.crashes:
                yield blank.model_copy(update={"error": "Every worker that tried this photo died."}), {}

    for query in pending:
        blank = Result(
            query=str(query.path), name=query.name, source=query.source, status="error", stamp=stamp(query.path)
        )
        try:
            data = read_bytes(query.path)
        except InputError as error:
            yield blank.model_copy(update={"error": str(error)}), {}
            continue
        blank.sha256 = digest(data)
        flying[workers.submit(blank, data)] = blank
        while len(flying) >= workers.room():
            yield from landed()
    while flying:
        yield from landed()
