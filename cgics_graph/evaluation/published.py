"""The paper's figures (Chen, Zheng and Ji, 2026): SAM3 with Qwen3-VL-4B, one reference. None was measured here."""

BY_BENCHMARK = {
    "pascal-5i": {"mIoU": 89.3, "CV %": 7.8},
    "coco-20i": {"mIoU": 72.3, "CV %": 12.9},
    "lvis-92i": {"mIoU": 55.4, "CV %": 30.1},
    "fss-1000": {"mIoU": 90.2},
}
ABLATION_ON_COCO = {
    "one concept": {"mIoU": 67.6, "CV %": 22.3},
    "several, unscored": {"mIoU": 66.5, "CV %": 23.0},
    "RF alone": {"mIoU": 69.3, "CV %": 20.5},
    "QM alone": {"mIoU": 62.8, "CV %": 29.0},
    "RF x QM": {"mIoU": 70.1, "CV %": 16.1},
    "with tree search": {"mIoU": 71.2, "CV %": 14.7},
    "with exemplars": {"mIoU": 72.1, "CV %": 12.9},
}
CORRUPTION_LOSS = 3.1


def published(protocol: str, condition: str, source: str, sources: set[str]) -> dict[str, float] | None:
    """The paper's figure for a row of a report, if the row is on one of its benchmarks."""
    benchmarks = {name.partition("/")[0] for name in sources}
    if source != "all" or len(benchmarks) != 1:
        return None
    benchmark = benchmarks.pop()
    if protocol.startswith("ablation"):
        return ABLATION_ON_COCO.get(condition) if benchmark == "coco-20i" else None
    return BY_BENCHMARK.get(benchmark) if condition in ("full", "clean") else None
