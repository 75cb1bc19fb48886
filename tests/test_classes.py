"""Several classes in one call, the output, and what the trace says about it."""

import json

import numpy as np
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pycocotools import mask as coco

from cgics_graph import Settings, Trace, build_graph, fit, to_json
from cgics_graph.errors import InputError
from cgics_graph.mllm import Proposer, Reply
from cgics_graph.segmenters import Answer, Segmenter, load_segmenter
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from tests.helpers import dog_graph

CHANNELS = {"red": 0, "green": 1, "blue": 2}
SURE = {"red": 0.7, "green": 0.9, "blue": 0.8}
TILE = (0, 0, 0.5, 1)


class Colours(Segmenter):
    """A colour's name finds the pixels that are bright in its channel, so yellow is both red and green."""

    def __init__(self):
        self.queries = []

    def semantic(self, photo, phrases):
        return [photo.pixels[..., CHANNELS[phrase]] > 127 for phrase in phrases]

    def presence(self, photo, phrases):
        return [float(mask.any()) for mask in self.semantic(photo, phrases)]

    def segment(self, query, prompt, settings):
        self.queries.append(query)
        phrase = prompt.concept.phrase
        return Answer(prompt.concept.qm * SURE[phrase], semantic=self.semantic(query, [phrase])[0], tiles=[TILE])


class Namer(Proposer):
    def propose(self, example, ask, settings):
        return Reply(concepts=list(CHANNELS))


def scene():
    reference, query = np.zeros((2, 60, 90, 3), np.uint8)
    references = []
    for channel, label in enumerate(["tomato", "lime", "plum"]):
        box = (30 * channel, 0, 30 * channel + 20, 20)
        reference[:20, box[0] : box[2], channel] = 255
        references.append({"image": reference, "box": box, "label": label})
    query[:20, :20, 0] = query[30:50, :20, 0] = 255  # two tomatoes
    query[:20, 15:35, 1] = 255  # a lime that overlaps the first
    return {"references": references, "query": query}


def colour_graph(*settings, **options):
    return build_graph(*settings, **{"proposer": Namer(), "segmenter": Colours()} | options)


def areas(out):
    return {label: int(found["mask"].sum()) for label, found in out["classes"].items()}


def test_each_class_gets_its_own_answer_and_the_surer_wins_an_overlap():
    out = colour_graph().invoke(scene())
    assert list(areas(out).items()) == [("tomato", 700), ("lime", 400), ("plum", 0)]
    assert [found["concept"] for found in out["classes"].values()] == ["red", "green", "blue"]
    assert [found["present"] for found in out["classes"].values()] == [True, True, False]
    assert [found["trace"].outcome.area for found in out["classes"].values()] == [700, 400, 0]
    assert out["classes"]["tomato"]["trace"].outcome.drawn_area == 800


def test_the_top_level_covers_all_classes():
    out = colour_graph().invoke(scene())
    assert np.array_equal(out["mask"], scene()["query"].any(2))
    assert [instance["label"] for instance in out["instances"]] == ["lime", "tomato", "tomato"]
    assert (out["present"], out["concept"], out["score"], out["trace"].label) == (True, "green", 0.7, "lime")


def test_each_class_has_a_trace_of_its_own_work():
    traces = [found["trace"] for found in colour_graph().invoke(scene())["classes"].values()]
    assert [trace.label for trace in traces] == traces[0].labels
    assert len({trace.run_id for trace in traces}) == 1
    for trace in traces:
        assert len(trace.references) == len(trace.searches) == 1
        assert [span.name for span in trace.timings].count("select") == 1
        assert trace.tiles == [TILE]
        assert trace.outcome.presence_threshold == 0.5
        assert Trace.model_validate_json(trace.model_dump_json()) == trace


def test_the_trace_shows_what_the_user_drew():
    given = scene()
    given["references"][0] |= {"exclude": [(45, 30, 90, 60)], "complete": False}
    (reference,) = colour_graph().invoke(given)["classes"]["tomato"]["trace"].references
    assert reference.boxes == [pytest.approx((0, 0, 20 / 90, 20 / 60))]
    assert reference.exclude == [(0.5, 0.5, 1, 1)]
    assert reference.complete is False


def test_the_query_is_loaded_once():
    segmenter = Colours()
    colour_graph(segmenter=segmenter).invoke(scene())
    assert len(segmenter.queries) == 3
    assert len(set(map(id, segmenter.queries))) == 1


@pytest.mark.parametrize("fitted", [False, True])
def test_label_keeps_one_class_or_several(fitted):
    given = scene()
    if fitted:
        given["profile"] = fit(given.pop("references"), proposer=Namer(), segmenter=Colours())
    graph = colour_graph()
    assert areas(graph.invoke(given)) == {"tomato": 700, "lime": 400, "plum": 0}
    assert areas(graph.invoke(given | {"label": "tomato"})) == {"tomato": 800}
    assert areas(graph.invoke(given | {"label": ["tomato", "plum"]})) == {"tomato": 800, "plum": 0}
    with pytest.raises(InputError, match="Did you mean 'lime'"):
        graph.invoke(given | {"label": "lim"})
    with pytest.raises(InputError, match="need one class"):
        graph.invoke(given | {"concepts": ["red"]})


def test_a_trace_says_that_its_concepts_were_fitted_and_by_which_search():
    given = scene()
    profile = fit(given.pop("references"), proposer=Namer(), segmenter=Colours())
    profile.save("p.json")
    for source in (profile, "p.json"):
        trace = colour_graph().invoke(given | {"profile": source, "label": "lime"})["trace"]
        assert (trace.fitted, trace.fitted_by) == (True, profile.traces[1].run_id)
    by_hand = colour_graph().invoke(given | {"profile": profile, "label": "lime", "concepts": ["red"]})["trace"]
    assert (by_hand.fitted, by_hand.fitted_by) == (False, None)


def test_a_class_that_loses_all_its_pixels_is_absent_and_unsure():
    given = scene()
    given["query"][..., 1] = given["query"][..., 0]
    tomato = colour_graph().invoke(given)["classes"]["tomato"]
    assert (tomato["present"], tomato["instances"], tomato["score"]) == (False, [], 0)
    assert not tomato["trace"].outcome.present


def test_a_node_sees_one_class_at_a_time_and_nothing_of_the_one_before():
    left_over = []

    def look(state, run):
        left_over.extend(state.get(key) for key in ("mask", "selection", "searches"))

    def no_limes(state, run):
        return {"instances": []} if state["episode"]["label"] == "lime" else {}

    out = colour_graph(after={"prepare": look, "joint_prompt": no_limes}).invoke(scene())
    assert areas(out) == {"tomato": 800, "lime": 0, "plum": 0}
    assert left_over == [None, None, {}] * 3


def test_a_review_pauses_once_a_class():
    graph = colour_graph({"search": {"review": True}}, checkpointer=InMemorySaver())
    thread, asked = {"configurable": {"thread_id": "1"}}, []
    out = graph.invoke(scene(), thread)
    while "__interrupt__" in out:
        asked.append(out["__interrupt__"][0].value["label"])
        out = graph.invoke(Command(resume=True), thread)
    assert asked == ["tomato", "lime", "plum"]
    assert areas(out) == {"tomato": 700, "lime": 400, "plum": 0}


def test_one_unnamed_class_is_the_target():
    out = dog_graph().invoke(toy_input())
    assert list(out["classes"]) == ["target"]
    assert out["classes"]["target"]["mask"] is out["mask"]
    assert out["instances"][0].label == "target"


def test_no_evidence_is_the_least_certain_answer():
    out = build_graph(proposer=ScriptedProposer(["nothing"]), segmenter=ScriptedSegmenter()).invoke(toy_input())
    assert (out["present"], out["score"], out["trace"].outcome.has_evidence) == (False, 0, False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_to_json_is_plain_and_its_masks_decode():
    out = colour_graph().invoke(scene())
    plain = to_json(out)
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert plain.keys() == out.keys()
    pairs = [(plain, out), *zip(plain["classes"].values(), out["classes"].values(), strict=True)]
    for encoded, found in pairs:
        assert np.array_equal(coco.decode(encoded["mask"]), found["mask"])
        assert Trace.model_validate(encoded["trace"]) == found["trace"]
        for one, instance in zip(encoded["instances"], found["instances"], strict=True):
            assert np.array_equal(coco.decode(one["mask"]), instance.mask)
            assert (one["label"], one["box"], one["area"]) == (instance.label, [*instance.box], instance.mask.sum())
    assert to_json(out["classes"]["lime"]) == plain["classes"]["lime"]
    with pytest.raises(InputError, match="finished run"):
        to_json({"__interrupt__": []})


def test_the_classes_share_the_querys_encoding(tiny_sam3, monkeypatch):
    settings = Settings(segmenter={"backend": "sam3", "weights": tiny_sam3, "device": "cpu"}, search={"tiles": False})
    network, encoded = load_segmenter(settings.segmenter).network, []
    monkeypatch.setattr(network, "encode", lambda pixels, real=network.encode: encoded.extend(pixels) or real(pixels))
    given = scene()
    out = build_graph(settings, proposer=Namer()).invoke(given)
    assert len(out["classes"]) == 3
    assert sum(np.array_equal(pixels, given["query"]) for pixels in encoded) == 1
