"""What each figure of a report is called and means, for the page and the terminal alike."""

from typing import Any, NamedTuple


class Figure(NamedTuple):
    title: str
    meaning: str
    unit: str = "%"
    digits: int = 1


FIGURES = {
    "mean_iou": Figure(
        "Mean IoU",
        "The overlap of the answer and the true mask, as a share of the area that either covers. "
        "100 is a perfect mask. Averaged over the episodes that have the target.",
    ),
    "mean_of_sources": Figure("Mean of sources", "The mean IoU of each source, averaged, so that each counts alike."),
    "miou_pooled": Figure(
        "Pooled mIoU",
        "Each class's overlaps over its unions, summed in pixels, then averaged over classes and sources. "
        "Most papers report this.",
    ),
    "miou_per_episode": Figure(
        "Per-episode mIoU", "Each class's mean IoU, averaged over classes and sources. The CG-ICS paper reports this."
    ),
    "std": Figure("Std", "The standard deviation of a query's IoU over different references. Lower is steadier."),
    "cv": Figure("CV", "That standard deviation as a share of the mean IoU. Lower is steadier."),
    "count_error": Figure(
        "Count error", "The median error in the number of objects found, as a share of the true number. 0 is exact."
    ),
    "empty_on_absent": Figure("Empty when absent", "How often a photo without the target rightly got an empty mask."),
    "wrongly_empty": Figure("Wrongly empty", "How often a photo with the target got an empty mask. Lower is better."),
    "score_auroc": Figure(
        "Confidence ranking",
        "How often a right answer (IoU of 50 or more, or rightly empty) is more confident than a wrong one. "
        "50 is chance.",
    ),
    "seconds": Figure("Time", "For each episode, with loading and cache hits as they came.", "\u00a0s", 2),
    "requests": Figure(
        "MLLM requests", "For each episode, to the multimodal language model that names the target.", ""
    ),
    "tokens": Figure("Tokens", "For each episode, in and out, as the MLLM counted them.", "", 0),
}
COSTS = ("seconds", "requests", "tokens")

PROTOCOL_MEANINGS = {
    "standard": "Each episode once, as it is given.",
    "shots": "The same queries with one reference, and with three.",
    "profile": "A search for each query, against one search whose names are kept in a profile.",
    "selection": "Each query with up to 50 different references, one at a time.",
    "corruption": "The reference is damaged, in one way from each group. The query is left as it is.",
    "ablation": "The method's parts, switched on one after another.",
    "ablation-selection": "The method's parts, each with up to 50 different references for a query.",
}


def value_of(row: dict[str, Any], name: str) -> float | None:
    """A figure as it is shown. `report.json` keeps the ranking from 0 to 1, and it is shown like the rest."""
    value = row.get(name)
    return 100 * value if name == "score_auroc" and value is not None else value


def basis(row: dict[str, Any], name: str, short: bool = False) -> str:
    """What stands beside a figure: its interval, or the trials that it counts."""
    of = "/" if short else " of "
    if name in row.get("intervals", {}):
        low, high = row["intervals"][name]
        return f"{low:.1f}-{high:.1f}" if short else f"{low:.1f} to {high:.1f}"
    if name == "empty_on_absent":
        return f"{row['empty_on_absent_count']}{of}{row['absent_targets']}"
    if name == "wrongly_empty":
        return f"{row['wrongly_empty_count']}{of}{row['present_targets']}"
    if name == "count_error":
        return f"of {row['counted']} counted"
    return ""
