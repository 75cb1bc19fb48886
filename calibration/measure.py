"""`cgics eval`, with each source's episodes run on weights that were fitted without that source.

python -m calibration.measure EPISODES... --folds DIR --out DIR
"""

import argparse
from pathlib import Path
from typing import Any

from cgics_graph import Settings
from cgics_graph.evaluation.episodes import read_episodes
from cgics_graph.evaluation.runner import evaluate
from cgics_graph.segmenters.lite.fitted import Weights
from cgics_graph.segmenters.lite.segmenter import LiteSegmenter


def main(arguments: Any = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", nargs="+", type=Path)
    parser.add_argument("--folds", type=Path, required=True, help="as `calibration.fit --folds` wrote it")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args(arguments)

    episodes = read_episodes(options.episodes)
    settings = Settings(segmenter={"backend": "lite"}, trace={"thumbnails": False})
    weights = Weights.load()
    segmenter = LiteSegmenter(settings.segmenter, weights)
    for source in dict.fromkeys(episode.source for episode in episodes):
        weights.table = Weights.load(options.folds / f"{source}.json").table
        evaluate(episodes, options.out, settings, sources=[source], segmenter=segmenter)
    # Every trial is now stored, so this only writes the report on all of them.
    evaluate(episodes, options.out, settings, segmenter=segmenter)
    print(f"Saved {options.out / 'report.html'}.")


if __name__ == "__main__":
    main()
