"""Which back end to use, and making it."""

from cgics_graph.errors import SetupError
from cgics_graph.models.compute import exclusive, pick_device
from cgics_graph.models.hub import HubUnreachableError, cached, check_access
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.segmenters.lite import DETECTOR
from cgics_graph.segmenters.sam3.weights import weights_file
from cgics_graph.settings import SegmenterSettings


def choose(settings: SegmenterSettings) -> tuple[str, str]:
    """The back end that `auto` takes, and why."""
    if pick_device(settings.device).type == "cpu":
        return "lite", "there is no accelerator"
    try:
        check_access(settings.weights, weights_file(settings.weights))
    except HubUnreachableError as error:
        # SAM3 is not on disk. If lite is, lite was the choice before; otherwise the hub has to say.
        if cached(DETECTOR) is None:
            raise SetupError(f"Cannot choose a back end. {error}") from error
        return "lite", "the hub cannot be reached, and only lite's weights are on disk"
    except SetupError as error:
        if settings.weights != SegmenterSettings().weights:
            raise
        return "lite", f"SAM3's weights cannot be had. {error}"
    return "sam3", "there is an accelerator, and SAM3's weights can be had"


@exclusive
def create(settings: SegmenterSettings) -> Segmenter:
    if settings.backend == "lite":
        from cgics_graph.segmenters.lite.segmenter import LiteSegmenter

        return LiteSegmenter(settings)
    if settings.backend == "sam3-meta":
        from cgics_graph.segmenters.sam3.meta import MetaSegmenter

        return MetaSegmenter(settings)
    from cgics_graph.segmenters.sam3.segmenter import Sam3Segmenter

    return Sam3Segmenter.load(settings)
