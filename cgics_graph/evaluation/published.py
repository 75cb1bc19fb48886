"""The paper's figures (Chen, Zheng and Ji, 2026): SAM3 with Qwen3-VL-4B, one reference. None was measured here."""

from dataclasses import dataclass, field

from cgics_graph.evaluation.datasets import BENCHMARKS
from cgics_graph.evaluation.protocols import Plan
from cgics_graph.models.info import ModelInfo
from cgics_graph.settings import Settings

# Switches off every addition to the paper's method.
PUBLISHED = {"search": dict.fromkeys(("absence", "use_vocabulary", "outline_boxes", "tiles", "drop_specks"), False)}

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


@dataclass(frozen=True)
class Paper:
    """How an evaluation stands to the paper's."""

    benchmark: str | None = None
    """Set only when the figures may stand side by side: on SAM3, with a benchmark's standard episodes."""
    notes: list[str] = field(default_factory=list)

    def figures(self, protocol: str, condition: str) -> dict[str, float] | None:
        if protocol.startswith("ablation"):
            return ABLATION_ON_COCO.get(condition) if self.benchmark == "coco-20i" else None
        return BY_BENCHMARK.get(self.benchmark or "") if condition in ("full", "clean") else None

    @property
    def corruption_loss(self) -> float | None:
        return CORRUPTION_LOSS if self.benchmark == "coco-20i" else None


def against_paper(plan: Plan, settings: Settings, segmenter: ModelInfo, mllm: str) -> Paper:
    folds = {episode.source for episode in plan.episodes}
    name, *others = {fold.partition("/")[0] for fold in folds}
    if others or name not in BY_BENCHMARK:
        return Paper()

    obstacles = []
    if not segmenter.backend.startswith("sam3"):
        obstacles.append(f"the segmenter is {segmenter.backend}, not SAM3")
    if not all(episode.standard for episode in plan.episodes):
        obstacles.append(f"the episodes were drawn without {BENCHMARKS[name].standard}")
    if any(len(episode.shots) > 1 for episode in plan.episodes):
        obstacles.append("the episodes have more than one reference")
    if obstacles:
        return Paper(notes=[f"Not comparable with the published figures: {'; '.join(obstacles)}."])

    differences = []
    if not plan.whole or len(folds) < BENCHMARKS[name].folds:
        differences.append(f"only {len(plan.episodes)} of the benchmark's episodes were run")
    if "qwen3-vl-4b" not in mllm.lower():
        differences.append(f"the MLLM is {mllm}")
    if any(getattr(settings.search, addition) for addition in PUBLISHED["search"]):
        differences.append("our additions to the method are on (--published switches them off)")
    notes = ["The paper's mIoU is per-episode mIoU, with SAM3 and Qwen3-VL-4B, on the authors' own draw of episodes."]
    if differences:
        notes.append(f"Unlike in the paper, {'; '.join(differences)}.")
    return Paper(name, notes)
