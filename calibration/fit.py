"""Fit lite's weights.

    python -m calibration.fit EPISODES... [--rounds 2] [--folds DIR]

Each round runs every episode through the graph, records the cues of each decision, and fits all decisions anew.
Later decisions depend on earlier ones, hence the rounds. The first starts from the weights that are there, or with
`--fresh` from likeness alone. The MLLM is not asked: lite's own names stand in for it.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibration.pairings import with_pairings
from calibration.recording import Recorder, Samples, record, recording_graph
from calibration.regressions import fit_for_iou, fit_logistic
from cgics_graph.evaluation.episodes import read_episodes
from cgics_graph.segmenters.lite.fitted import BIAS, FILE

Table = dict[str, dict[str, float]]
LIKENESS_ALONE = {"heat": 16.0, BIAS: -8.0}
ABSENT_SHARE = 1 / 8  # of queries are taken to lack the target, since the cases' own share is arbitrary


def fitted(samples: Sequence[Samples], like: Table) -> Table:
    by_decision = defaultdict(list)
    for sample in samples:
        by_decision[sample.decision].append(sample)
    table = {}
    for decision, weights in like.items():
        names = [name for name in weights if name != BIAS]
        if decision.endswith("presence"):
            values = fit_logistic(by_decision[decision], names, ABSENT_SHARE)
        elif decision.endswith("quality"):
            values = fit_logistic(by_decision[decision], names)
        else:
            values = fit_for_iou(by_decision[decision], names)
        table[decision] = {name: round(float(value), 2) for name, value in zip([*names, BIAS], values, strict=True)}
    return table


def main(arguments: Any = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--folds", type=Path, help="write here, for each source, the weights fitted without it")
    options = parser.parse_args(arguments)

    episodes = with_pairings(read_episodes(options.episodes))
    table: Table = json.loads(FILE.read_text("utf-8"))
    if options.fresh:
        table = {decision: {name: LIKENESS_ALONE.get(name, 0) for name in cues} for decision, cues in table.items()}
    recorder = Recorder(table)
    graph = recording_graph(recorder)
    for _ in range(options.rounds):
        samples = record(episodes, graph, recorder)
        recorder.table = table = fitted(samples, table)
    _write(FILE, table)
    for source in {episode.source for episode in episodes} if options.folds else ():
        _write(options.folds / f"{source}.json", fitted([one for one in samples if one.source != source], table))


def _write(path: Path, table: Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(table, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
