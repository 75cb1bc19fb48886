"""One call's settings and models. Every node gets it; it is never stored."""

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Semaphore
from typing import Any

from cgics_graph.errors import SettingsError
from cgics_graph.io.images import ImageSource, load_photo
from cgics_graph.method.records import Reply
from cgics_graph.mllm import as_proposer, ask_about, load_proposer
from cgics_graph.mllm.base import Proposer
from cgics_graph.runtime.recorder import Recorder, current_node
from cgics_graph.runtime.stash import Stash
from cgics_graph.runtime.variants import Variant, declared_model
from cgics_graph.segmenters import load_segmenter
from cgics_graph.segmenters.base import Segmenter
from cgics_graph.settings import Settings
from cgics_graph.tracing.schema import Question
from cgics_graph.tracing.telemetry import RunSpans

MAX_CONCURRENCY = 32  # unless the caller says otherwise; these threads mostly wait for the MLLM


@dataclass(repr=False)
class Run:
    """What a node can use besides its state: `settings`, `segmenter`, `proposer`, `ask` and `emit`."""

    settings: Settings
    own_proposer: Any = None
    own_segmenter: Segmenter | None = None
    variant: Variant = field(default_factory=Variant)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    emit: Callable[[Any], None] = lambda event: None
    """Sends an event to a caller who streams with `stream_mode="custom"`."""
    recorder: Recorder = field(default_factory=Recorder)
    slots: Semaphore = field(default_factory=lambda: Semaphore(MAX_CONCURRENCY))
    """A node holds one while it works."""
    spans: RunSpans = field(default_factory=RunSpans)
    stash: Stash | None = None
    """Only a checkpointed run has one."""
    # The models, once they have been used. Not cached properties: on Python 3.11 those hold one lock for all runs
    # while a model loads.
    used_proposer: Proposer | None = field(default=None, init=False)
    used_segmenter: Segmenter | None = field(default=None, init=False)

    @property
    def proposer(self) -> Proposer:
        """The MLLM: the one passed in code, or else the one that the settings name. It loads on first use."""
        if self.used_proposer is None:
            own = _own(self.own_proposer, self.settings.graph.proposer)
            self.used_proposer = load_proposer(self.settings) if own is None else as_proposer(own, self.settings)
        return self.spans.proposer(self.used_proposer)

    @property
    def segmenter(self) -> Segmenter:
        """Likewise the segmenter."""
        if self.used_segmenter is None:
            own = _own(self.own_segmenter, self.settings.graph.segmenter)
            self.used_segmenter = load_segmenter(self.settings.segmenter) if own is None else _as_segmenter(own)
        return self.spans.segmenter(self.used_segmenter)

    def ask(self, question: str, pictures: Sequence[ImageSource] = ()) -> Reply:
        """Ask the MLLM about some pictures. Its words are the reply's `text`. The trace keeps both.

        Args:
            question: The whole text of the request.
            pictures: RGB arrays, `Photo` handles, or anything else that can be a query.

        Example:
            blurred = run.ask("Is this photo blurred? Answer yes or no.", [state["episode"]["query"]]).text
        """
        listed = pictures if isinstance(pictures, list | tuple) else [pictures]
        pixels = [load_photo(picture, "picture", self.settings.photos.bands).pixels for picture in listed]
        start = time.perf_counter()
        reply = ask_about(self.proposer, question, pixels)
        seconds = time.perf_counter() - start
        asked = Question(node=current_node.get(), question=question, pictures=len(pixels), reply=reply, seconds=seconds)
        self.recorder.questions.append(asked)
        return reply


def _own(from_code: Any, declared: str | None) -> Any:
    return declared_model(declared) if from_code is None and declared else from_code


def _as_segmenter(given: Any) -> Segmenter:
    if isinstance(given, type):
        raise SettingsError(f"segmenter must be an object, not a class: pass {given.__name__}().")
    if not hasattr(given, "segment"):
        raise SettingsError(f"segmenter must be a cgics_graph.segmenters.Segmenter, not {type(given).__name__}.")
    return given
