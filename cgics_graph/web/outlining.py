"""Clicks and boxes, to an object's outline.

SAM 2.1 takes a second or more to look at a picture and a few hundredths to draw on it, at 128 px whatever it looked
at. So it looks ahead of the click, at the photo and at windows of it, and a click uses the best window that is ready.
Coordinates here are pixels of the full photo.
"""

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from cachetools import LRUCache
from pydantic import BaseModel, Field, FiniteFloat

from cgics_graph.errors import InputError
from cgics_graph.masks import Box, Pixels, Point, Region
from cgics_graph.settings import SegmenterSettings

ENCODED_SIDE = 512
KEPT_WINDOWS = 24  # 4 MB each
MAX_CLICKS = 64
SMALL = 1 / 12  # an object under this share of its window spans about ten of SAM's pixels, too few for a fair outline
CLOSE_UP = 6  # a closer window is at least this many times as wide as its object
MIN_WINDOW = 256  # closer than this, nuclei are drawn no better, and fewer of them share a window
SURE = 0.8  # clicks on fruit and car parts score above this, and most on nuclei seen from afar score below
LOST = 0.5  # below this the score says little, and the smallest guess is the least harmful one
HOPELESS = 0.05  # such a guess is most of the window, and the slowest one to enlarge
MERIT_SLACK = 0.1  # a closer look is finer in itself, so it is taken even if it scores this much less
STEP_CLOSER = 4  # how many times closer to look when nothing tells the object's size
SPECK = 0.1  # a piece or a hole under this share of the largest piece is noise
SIZE_WEIGHT = 0.1  # quality that an outline loses for each factor of e between its area and the expected one

Window = tuple[int, int, int, int]
"""x0, y0, x1, y1; x1 and y1 are exclusive."""


class OutlineModel(Protocol):
    def encode(self, pixels: Pixels, side: int) -> Any: ...

    def draw_marks(
        self, encoded: Any, box: Box | None = None, inside: Sequence[Point] = (), outside: Sequence[Point] = ()
    ) -> tuple[np.ndarray, np.ndarray]: ...


def load_sam(settings: SegmenterSettings) -> OutlineModel:
    from cgics_graph.models.compute import pick_device, pick_dtype
    from cgics_graph.models.hub import fetch
    from cgics_graph.segmenters.lite import OUTLINER
    from cgics_graph.segmenters.lite.models import Outliner

    device = pick_device(settings.device)
    return Outliner(fetch(OUTLINER), device, pick_dtype(settings.dtype, device))


class Marks(BaseModel):
    """What a person did to point one object out."""

    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    inside: list[tuple[FiniteFloat, FiniteFloat]] = Field([], max_length=MAX_CLICKS)
    outside: list[tuple[FiniteFloat, FiniteFloat]] = Field([], max_length=MAX_CLICKS)
    expected_area: FiniteFloat | None = Field(None, gt=0)
    """That of the class's other objects. It settles whether a lone click means a part, the object or its group."""

    @property
    def is_lone_click(self) -> bool:
        return self.box is None and len(self.inside) + len(self.outside) == 1

    @property
    def extent(self) -> Box:
        corners = [self.box[:2], self.box[2:]] if self.box else []
        xs, ys = zip(*corners, *self.inside, *self.outside, strict=True)
        return min(xs), min(ys), max(xs), max(ys)


class _Guess(NamedTuple):
    region: Region
    merit: float
    """SAM's own estimate of its quality, less for an unexpected size."""


class Outlines(NamedTuple):
    regions: list[Region]
    """The likeliest first."""
    closer: Window | None
    """A window that would give a finer outline, once the model has looked at it."""


@dataclass(frozen=True)
class Picture:
    key: Hashable
    """It changes when the file does."""
    pixels: Pixels

    @property
    def whole(self) -> Window:
        return 0, 0, self.pixels.shape[1], self.pixels.shape[0]

    def crop(self, window: Window) -> Pixels:
        x0, y0, x1, y1 = window
        if not (x0 < x1 and y0 < y1 and _contains(self.whole, window)):
            raise InputError(f"The window {window} is not inside the photo.")
        return self.pixels[y0:y1, x0:x1]


class Outlining:
    def __init__(self, make_model: Callable[[], OutlineModel]) -> None:
        self._make_model = make_model
        self._encoded: LRUCache[tuple[Hashable, Window], Any] = LRUCache(KEPT_WINDOWS)
        self._lock = threading.Lock()
        # Not the process's one compute thread: a click must not wait behind a look at another window.
        # The model keeps no state between calls, so the two threads can share it.
        self._looking = ThreadPoolExecutor(1, "cgics-look")
        self._drawing = ThreadPoolExecutor(1, "cgics-draw")

    @cached_property
    def _model(self) -> OutlineModel:
        return self._make_model()

    def look(self, picture: Picture, window: Window) -> None:
        """Get ready for clicks in `window`."""
        if window not in self._ready(picture):
            self._looking.submit(self._encode, picture, window).result()

    def outline(self, picture: Picture, marks: Marks, view: Window) -> Outlines:
        """`view` is the part of the photo that the person sees, which tells what size of thing they mean."""
        if not (marks.box or marks.inside) or not _contains(picture.whole, marks.extent):
            raise InputError("An outline needs a box or a click, inside the photo.")
        ready = self._ready(picture)
        if picture.whole not in ready:
            ready[picture.whole] = self._looking.submit(self._encode, picture, picture.whole).result()
        windows = sorted((window for window in ready if _contains(window, marks.extent)), key=_side)

        def draw(window: Window, marks: Marks) -> list[_Guess]:
            return self._drawing.submit(self._draw, picture, window, ready[window], marks).result()

        # Begin at about the scale of the view, and step back for as long as the window cuts the object.
        least = min(_side(view), _side(picture.whole)) / 2
        for window in (window for window in windows if _side(window) >= least):
            guesses = draw(window, marks)
            if guesses and not _is_cut(guesses[0].region, window):
                break
        regions = [guess.region for guess in guesses]

        # A sure outline says where the object is. Without one, it may be too small for SAM to see from this far.
        sure = bool(guesses) and (guesses[0].merit >= SURE or not marks.is_lone_click)
        found = regions[0].box if sure else _likely_box(marks, window)
        closer = _close_up(found, picture.whole)
        if _side(found) >= SMALL * _side(window) or _side(closer) > _side(window) / 2:
            return Outlines(regions, None)
        nearby = [near for near in windows if _side(near) <= _side(closer) and _has_room(near, found, picture.whole)]
        if not nearby:
            return Outlines(regions, None if closer in ready else closer)

        if sure and marks.expected_area is None:
            marks = marks.model_copy(update={"expected_area": _area(regions[0])})
        finer = draw(nearby[-1], marks)
        if not finer or _is_cut(finer[0].region, nearby[-1]):
            return Outlines(regions, None)
        if guesses and finer[0].merit < min(guesses[0].merit, SURE) - MERIT_SLACK:
            return Outlines(regions, None)
        # A doubtful click may have meant the large thing after all, so that stays among the guesses.
        return Outlines([guess.region for guess in finer] + ([] if sure else regions[:1]), None)

    def _ready(self, picture: Picture) -> dict[Window, Any]:
        with self._lock:
            return {window: self._encoded[key, window] for key, window in list(self._encoded) if key == picture.key}

    def _encode(self, picture: Picture, window: Window) -> Any:
        # Reading the photo's other windows also keeps them from being the next ones dropped.
        encoded = self._ready(picture).get(window)
        if encoded is None:
            encoded = self._model.encode(picture.crop(window), ENCODED_SIDE)
            with self._lock:
                self._encoded[picture.key, window] = encoded
        return encoded

    def _draw(self, picture: Picture, window: Window, encoded: Any, marks: Marks) -> list[_Guess]:
        left, top, right, bottom = window

        def within(point: Sequence[float]) -> Point:
            return (point[0] - left) / (right - left), (point[1] - top) / (bottom - top)

        box = (*within(marks.box[:2]), *within(marks.box[2:])) if marks.box else None
        inside = [within(point) for point in marks.inside]
        outside = [within(point) for point in marks.outside]
        every_logits, qualities = self._model.draw_marks(encoded, box, inside, outside)
        smallest = min(map(np.count_nonzero, every_logits > 0))
        guesses = []
        for logits, quality in zip(every_logits, qualities, strict=True):
            if quality < HOPELESS and np.count_nonzero(logits > 0) > smallest:
                continue
            region = Region.of(_without_specks(logits, inside), (bottom - top, right - left))
            if region.empty:
                continue
            oddness = abs(math.log(_area(region) / marks.expected_area)) if marks.expected_area else 0
            guesses.append(_Guess(region.moved(left, top, picture.pixels.shape[:2]), quality - SIZE_WEIGHT * oddness))
        if all(guess.merit < LOST for guess in guesses):
            return sorted(guesses, key=lambda guess: _area(guess.region))
        return sorted(guesses, key=lambda guess: -guess.merit)


def _without_specks(logits: np.ndarray, clicks: Sequence[Point]) -> np.ndarray:
    """SAM leaves stray pixels and pinholes, which nobody wants to mend with a brush. A clicked piece always stays."""
    rows, columns = logits.shape
    pieces, areas = _pieces(logits > 0)
    least = SPECK * areas[1:].max(initial=0)
    stray = areas < least
    for x, y in clicks:
        stray[pieces[min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)]] = False
    holes, hole_areas = _pieces(logits <= 0)
    pinhole = hole_areas < SPECK * least
    wrong = (stray[pieces] & (pieces > 0)) | (pinhole[holes] & (holes > 0))
    return np.where(wrong, -logits, logits)


def _pieces(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return numbers, stats[:, cv2.CC_STAT_AREA]


def _likely_box(marks: Marks, window: Window) -> Box:
    """Where an object is that SAM has not made out."""
    if not marks.is_lone_click:
        return marks.extent
    side = math.sqrt(marks.expected_area) if marks.expected_area else _side(window) / (STEP_CLOSER * CLOSE_UP + 1)
    x, y = marks.inside[0]
    return x - side / 2, y - side / 2, x + side / 2, y + side / 2


def _has_room(window: Window, box: Box, whole: Window) -> bool:
    """Whether the window holds the box with a margin, as far as the photo goes."""
    margin = _side(box) / 2
    x0, y0, x1, y1 = box
    return _contains(
        window, (max(0, x0 - margin), max(0, y0 - margin), min(whole[2], x1 + margin), min(whole[3], y1 + margin))
    )


def _close_up(box: Box, whole: Window) -> Window:
    """A square around `box`. Sides and corners lie on a grid, so that neighbouring objects share their window."""
    side = 2 ** math.ceil(math.log2(max(MIN_WINDOW, CLOSE_UP * _side(box))))
    step = side // 2

    def span(low: float, high: float, length: int) -> tuple[int, int]:
        start = round((low + high - side) / 2 / step) * step
        start = max(0, min(start, length - side))
        return start, min(length, start + side)

    x0, x1 = span(box[0], box[2], whole[2])
    y0, y1 = span(box[1], box[3], whole[3])
    return x0, y0, x1, y1


def _is_cut(region: Region, window: Window) -> bool:
    """Whether the region reaches an edge of the window beyond which the photo goes on."""
    photo = (0, 0, *region.size_hw[::-1])
    return any(own == edge != last for own, edge, last in zip(region.box, window, photo, strict=True))


def _contains(outer: Box, inner: Box) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and inner[2] <= outer[2] and inner[3] <= outer[3]


def _side(box: Box) -> float:
    return max(box[2] - box[0], box[3] - box[1])


def _area(region: Region) -> int:
    return int(np.count_nonzero(region.crop))
