import json
from pathlib import Path

import pytest

from cgics_graph import Profile, build_graph, fit
from cgics_graph.errors import InputError
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input

SCORES = {"animal": (0.6, 1), "dog": (0.9, 0.9), "grass": (0.1, 1), "pup": (0.95, 1)}


def fitted(segmenter=None, **options):
    proposer = ScriptedProposer(["animal", "dog", "grass"])
    return fit(
        toy_input()["references"], proposer=proposer, segmenter=segmenter or ScriptedSegmenter(SCORES), **options
    )


def ask(profile, scores=SCORES, **more):
    no_mllm = ScriptedProposer(AssertionError("the MLLM was asked"))
    graph = build_graph(proposer=no_mllm, segmenter=ScriptedSegmenter(scores))
    return graph.invoke({"profile": profile, "query": toy_input(5)["query"], **more})


def test_a_saved_profile_keeps_the_faithful_concepts_and_needs_no_mllm():
    fitted().save("p.json")
    assert [(c.phrase, c.rf) for c in Profile.load("p.json").concepts] == [("dog", 0.9), ("animal", 0.6)]
    out = ask("p.json")
    assert out["concept"] == "dog" and out["trace"].mllm_requests == [] and out["mask"].sum() == 1000


def test_stored_scores_are_not_trusted_and_concepts_can_be_corrected():
    assert ask(fitted(), {"dog": (0.1, 1), "animal": (0.7, 1)})["concept"] == "animal"
    stored = json.loads(fitted().model_dump_json())
    stored["targets"][0]["concepts"].append("pup")
    Path("p.json").write_text(json.dumps(stored), encoding="utf-8-sig")
    assert ask("p.json")["concept"] == "pup"


def test_a_concept_by_hand_and_a_counter_example():
    assert [c.phrase for c in fitted(concepts="pup").concepts] == ["pup"]
    cat = toy_input(9)["query"]
    profile = fitted(ScriptedSegmenter(SCORES).on(cat, {"animal": (0, 0.9)}), counterexamples=[cat])
    assert [c.phrase for c in profile.concepts] == ["dog"] and len(profile.counterexamples) == 1


def test_a_label_keeps_one_of_several_classes():
    (reference,) = toy_input()["references"]
    references = [reference | {"label": label} for label in ("dog", "cat")]
    profile = fit(references, proposer=ScriptedProposer(["dog"]), segmenter=ScriptedSegmenter(SCORES))
    assert len(profile.photos) == 1 and ask(profile, label="Cat")["present"]
    assert list(ask(profile)["classes"]) == ["dog", "cat"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "newer version"),
        ('"cgics-profile"', '"other"', "not a cgics-profile"),
        ('"concepts"', '"concept"', "damaged"),
        ('"bits":"', '"bits":"AAAA', "damaged"),
        ('"photo":0', '"photo":3', "damaged"),
        ("base64,", "base64,AAAA", "profile's photo"),
    ],
)
def test_a_damaged_profile_is_refused(old, new, message):
    Path("p.json").write_text(fitted().model_dump_json().replace(old, new))
    with pytest.raises(InputError, match=message):
        ask("p.json")
