"""Many traces at once: which concepts win, why searches stop, and where time and tokens go."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TextIO

from rich.console import Group, RenderableType

from cgics_graph.errors import InputError
from cgics_graph.io.files import read_json
from cgics_graph.method.records import Ranked, Reply
from cgics_graph.tracing import wording
from cgics_graph.tracing.schema import Trace
from cgics_graph.tracing.terminal import plain, table

MOST_CONCEPTS = 15
CSV_COLUMNS = (
    *("trace", "run_id", "query", "label", "mllm", "segmenter", "present", "reference", "stop"),
    *("node", "parent", "depth", "request", "phrase", "rf", "qm", "score", "fate", "chosen", "reason"),
)
# What a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_TAKEN_AS_TEXT = re.compile(r"\s*[=+\-@].*|\d[\d.,:/ eE+\-]*", re.DOTALL)
NamedTrace = tuple[str, Trace]


def read_traces(folder: Path, on_fault: Callable[[InputError], None]) -> Iterator[NamedTrace]:
    """The traces of a result, evaluation or comparison folder, or of any folder, one at a time."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    # Only `traces/` is read where there is one, since a result folder also keeps superseded results.
    home = folder / "traces" if (folder / "traces").is_dir() else folder
    found = False
    for path in sorted(home.rglob("*.json")):
        if path.is_dir():
            continue
        try:
            trace = Trace.load(path)
        except InputError as error:
            if not _is_other_json(path):
                on_fault(error)
            continue
        found = True
        yield path.relative_to(folder).as_posix(), trace
    if not found:
        old = " Evaluations of release 0.2.0 kept none." if (folder / "evaluation.json").exists() else ""
        raise InputError(f"There are no traces in {folder}.{old}")


def _is_other_json(path: Path) -> bool:
    try:
        data = read_json(path)
    except InputError:
        return False
    return not isinstance(data, dict) or data.get("format") != Trace.model_fields["format"].default


@dataclass
class Tally:
    """The traces of one MLLM, segmenter and graph."""

    answers: Counter[str] = field(default_factory=Counter)
    winners: defaultdict[str, list[Ranked]] = field(default_factory=lambda: defaultdict(list))
    stops: Counter[str] = field(default_factory=Counter)
    degraded: int = 0
    seconds: float = 0
    step_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    requests: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, trace: Trace) -> None:
        self.answers[_answer(trace)] += 1
        self.degraded += trace.degraded
        self.seconds += trace.seconds
        if trace.outcome and trace.selection.chosen:
            self.winners[trace.selection.chosen.phrase].append(trace.selection.chosen)
        self.stops.update(wording.stop(search, trace) for search in trace.searches)
        for request in trace.mllm_requests:
            self._add_request(request.kind, request.reply)
        for question in trace.questions:
            self._add_request(f"asked by {question.node}", question.reply)
        for span in trace.timings:
            self.step_seconds[span.name] += span.seconds

    def _add_request(self, kind: str, reply: Reply) -> None:
        self.requests[kind].update(
            sent=1, failed=int(bool(reply.error)), read=reply.input_tokens or 0, written=reply.output_tokens or 0
        )


def _answer(trace: Trace) -> str:
    if trace.outcome is None:
        return "failed" if trace.error else "fitted a profile"
    if not trace.outcome.present:
        return "empty"
    return "found with a concept" if trace.outcome.concept else "found by example alone"


def _setup(name: str, trace: Trace) -> str:
    parts = [f"MLLM: {wording.model_name(trace.mllm)}", f"Segmenter: {wording.model_name(trace.segmenter)}"]
    if trace.user_nodes:
        parts.append(f"Your nodes: {', '.join(node.function for node in trace.user_nodes)}")
    if "/traces/" in name and not name.startswith("traces/"):  # such as the two sides of a comparison
        parts.append(f"In {name.partition('/traces/')[0]}")
    return ". ".join(parts)


def tally(traces: Iterable[NamedTrace]) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(Tally)
    for name, trace in traces:
        tallies[_setup(name, trace)].add(trace)
    return dict(tallies)


def show(tallies: dict[str, Tally]) -> Group:
    return Group(*(part for setup, own in tallies.items() for part in _tables(setup, own)))


def _tables(setup: str, tally: Tally) -> Iterator[RenderableType]:
    traces = tally.answers.total()
    answers = ", ".join(f"{count:,} {answer}" for answer, count in tally.answers.most_common())
    yield plain(setup, "bold reverse")
    yield plain(f"{wording.counted(traces, 'trace')}: {answers}.")
    yield plain(f"Degraded: {tally.degraded:,}. Mean time: {tally.seconds / traces:.2f} s.\n")

    winners = sorted(tally.winners.items(), key=lambda item: -len(item[1]))
    if winners:
        rows = [
            [phrase, len(wins), f"{fmean(win.rf for win in wins):.2f}", f"{fmean(win.qm or 0 for win in wins):.2f}"]
            for phrase, wins in winners[:MOST_CONCEPTS]
        ]
        if rest := winners[MOST_CONCEPTS:]:
            rows.append([f"({len(rest)} others)", sum(len(wins) for _, wins in rest), "", ""])
        yield table("Concepts that win", ["Concept", "Wins", "Mean RF", "Mean QM"], rows)
    yield table("Why searches stop", ["Reason", "Searches"], tally.stops.most_common())

    total = sum(tally.step_seconds.values()) or 1
    steps = [
        [name, wording.STEPS.get(name, "your node"), f"{seconds / traces:.3f}", f"{seconds / total:.0%}"]
        for name, seconds in sorted(tally.step_seconds.items(), key=lambda item: -item[1])
    ]
    yield table("Where time goes (nodes may run side by side)", ["Node", "Its job", "Mean seconds", "Share"], steps)
    requests = [[kind, n["sent"], n["failed"], n["read"], n["written"]] for kind, n in tally.requests.items()]
    yield table("Where tokens go", ["Request", "Sent", "Failed", "Tokens in", "Tokens out"], requests)


def write_csv(traces: Iterable[NamedTrace], file: TextIO) -> None:
    """A row for each node of each search tree."""
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for number, (name, trace) in enumerate(traces):
        if number == 0:  # not before, so that a folder with no traces gives only its error
            writer.writerow(CSV_COLUMNS)
        writer.writerows(map(_cell, row) for row in _rows(name, trace))


def _rows(name: str, trace: Trace) -> Iterator[list[object]]:
    models = [wording.model_name(trace.mllm), wording.model_name(trace.segmenter)]
    run = [name, trace.run_id, trace.query and trace.query.name, trace.label, *models]
    present = trace.outcome and trace.outcome.present
    chosen = trace.selection.chosen and trace.selection.chosen.phrase
    for search in trace.searches:
        for node in search.nodes:
            place = [node.id, node.parent, node.depth, search.requests[node.request].kind]
            scores = [node.phrase, node.rf, node.qm, node.score, node.fate, node.phrase == chosen]
            yield [*run, present, search.reference, search.stop, *place, *scores, wording.reason(search, node, trace)]


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = "".join(character if character.isprintable() else " " for character in value)
    return f"'{text}" if _NOT_TAKEN_AS_TEXT.fullmatch(text) else text
