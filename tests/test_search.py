"""Each rule of the search, through the graph."""

import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgics_graph import Trace, build_graph, graph
from cgics_graph.errors import EndpointAuthError, EndpointUnavailableError, InputError, RunError
from cgics_graph.masks import component_boxes
from cgics_graph.method.records import Selection
from cgics_graph.settings import SearchSettings
from cgics_graph.testing import ScriptedProposer, ScriptedSegmenter, toy_input
from cgics_graph.tracing.replay import replay
from tests.helpers import BOX, dog_graph


def run(scores, proposer=None, boxes=(), names=(), **search):
    proposer, segmenter = proposer or ScriptedProposer(list(scores)), ScriptedSegmenter(scores, boxes, names)
    out = build_graph({"search": search}, proposer=proposer, segmenter=segmenter).invoke(toy_input())
    return out, out["trace"].searches[0], proposer.asks, segmenter.calls


def fates(search):
    return {node.phrase: node.fate for node in search.nodes}


def test_the_loop_is_made_of_real_edges():
    edges = {(e.source.split(":")[-1], e.target.split(":")[-1]) for e in graph.get_graph(xray=True).edges}
    assert {("expand", "score"), ("score", "prune"), ("prune", "expand"), ("prepare", "stitch")} <= edges
    assert ("select", "joint_prompt") in edges


def test_score_is_rf_times_qm_and_the_best_of_the_batch_stops_the_search():
    out, search, asks, _ = run({"a": (1, 0.81), "b": (0.9, 0.95), "c": (0.95, 0.1)})
    assert (out["concept"], search.stop, len(asks)) == ("b", "threshold", 1)
    assert search.nodes[1].score == pytest.approx(0.855)
    assert out["mask"].dtype == bool and out["mask"].shape == (96, 128) and out["mask"].sum() == 1000
    assert out["instances"][0]["mask"].sum() == 1000


def test_both_thresholds_are_inclusive():
    assert run({"a": (0.8, 1)})[1].stop == "threshold"
    _, search, asks, _ = run({"a": (0.5, 1), "b": (0.499, 1)}, lazy=False)
    assert [ask.parent_phrase for ask in asks] == [None, "a"] and fates(search)["b"] == "pruned"


def test_refining_stops_after_three_refinements_and_the_best_of_the_tree_wins():
    scores = {"a": (0.7, 1), "b": (0.6, 1), "c": (0.55, 1), "d": (0.6, 1), "e": (1, 1)}
    out, search, asks, _ = run(scores, ScriptedProposer(["a"], {"a": ["b"], "b": ["c"], "c": ["d"], "d": ["e"]}))
    assert (out["concept"], search.stop) == ("a", "rounds")
    assert [(node.parent, node.depth) for node in search.nodes] == [(None, 1), (0, 2), (1, 3), (2, 4)]
    assert asks[2].tried == ["a", "b"]


@pytest.mark.parametrize(
    ("first_reply", "full", "phrases", "requests"),
    [(["a1"], False, ["a1"], 2), (["b"], False, ["b1"], 4), (["a1"], True, ["a1", "b1", "c1"], 4)],
)
def test_the_last_level_ends_with_its_first_new_phrases(first_reply, full, phrases, requests):
    proposer = ScriptedProposer([*"abc"], {"a": first_reply, "b": ["b1"], "c": ["c1"]})
    out, search, asks, _ = run(dict.fromkeys("abc", (0.6, 1)), proposer, rounds=2, full_last_round=full)
    assert [node.phrase for node in search.nodes[3:]] == phrases
    assert len(asks) == requests
    assert replay(out["trace"]).same


@pytest.mark.parametrize(("qm", "concept"), [(1e-5, "a"), (1e-7, None)])
def test_only_a_score_under_a_millionth_leaves_no_concept(qm, concept):
    assert run({"a": (0.4, qm)})[0]["trace"].searches[0].winner == (0 if concept else None)


def test_gaps_of_ten_pixels_close_and_specks_go():
    mask = np.zeros((512, 512), bool)
    mask[10:30, 10:30] = mask[10:30, 40:50] = mask[10:30, 61:75] = mask[400:404, 400:404] = True
    settings = SearchSettings()
    boxes = component_boxes(mask, settings.component_size, settings.merge_distance, settings.min_component_area)
    assert (np.array(boxes) * 512).tolist() == [[10, 10, 50, 30], [61, 10, 75, 30]]


@pytest.mark.parametrize("help_", [{}, {"boxes": [BOX]}, {"names": ["own"]}])
def test_an_mllm_that_never_gives_a_name_degrades_the_answer(help_):
    out, search, _, _ = run({"own": (0.9, 1)}, ScriptedProposer([]), **help_)
    assert out["degraded"]
    assert search.stop == "degraded"
    assert replay(out["trace"]).same


def test_one_empty_reply_does_not_degrade_the_answer():
    out, *_ = run({"a": (0.9, 1)}, ScriptedProposer([], restarts=[["a"]]))
    assert (out["concept"], out["degraded"]) == ("a", False)


@pytest.mark.parametrize("name", ["deep", "refused"])
def test_traces_of_release_0_2_replay_by_their_own_rules(name):
    assert replay(Trace.load(Path(__file__).with_name("old_searches") / f"{name}.json")).same


def test_tried_phrases_and_extra_phrases_are_dropped():
    proposer = ScriptedProposer(["a", "a", *"bcdefg"], {"a": ["b", "h"]})
    assert list(fates(run({"a": (0.6, 1)}, proposer)[1])) == [*"abcde", "h"]


def test_the_stop_rule_is_checked_after_each_parent():
    scores = {"a": (0.6, 1), "b": (0.7, 1), "a1": (0.85, 1), "b1": (1, 1)}
    assert run(scores, ScriptedProposer(["a", "b"], {"a": ["a1"], "b": ["b1"]}))[0]["concept"] == "a1"


def test_three_restarts_and_then_a_pruned_node_wins():
    proposer = ScriptedProposer(["a"], restarts=[["b"], ["c"], ["d"], ["e"]])
    out, search, asks, _ = run({"a": (0.1, 1), "c": (0.3, 1), "e": (1, 1)}, proposer)
    assert [ask.kind for ask in asks] == ["initial", "restart", "restart", "restart"]
    assert (out["concept"], search.stop, asks[-1].tried) == ("c", "restarts", ["a", "b", "c"])


def test_a_restarted_node_is_refined():
    proposer = ScriptedProposer(["a"], {"b": ["c"]}, [["b"]])
    assert run({"b": (0.6, 1), "c": (0.9, 1)}, proposer)[0]["concept"] == "c"


def test_exemplars_carry_the_answer_when_no_concept_scores():
    out, _, _, calls = run({"a": (0, 1)}, boxes=[BOX])
    assert out["concept"] is None and out["present"]
    assert [exemplar.box for exemplar in calls[-1][1].exemplars] == [BOX]


def test_no_candidates_and_no_exemplars_is_an_empty_result():
    out, *_ = run({})
    assert (out["present"], out["concept"], out["instances"], out["mask"].any()) == (False, None, [], False)


def test_the_segmenters_own_names_are_the_last_resort():
    scores = {"a": (0.3, 1), "own": (0.9, 1)}
    assert run(scores, ScriptedProposer(["a"]), names=["own"])[0]["concept"] == "own"
    assert run(scores, ScriptedProposer(["a"]), names=["own"], use_vocabulary=False)[0]["concept"] == "a"


def test_an_absent_target_costs_no_restart_and_a_stray_phrase_does_not_take_its_place():
    scores = {"bus": (0.9, 0.02), "person": (0.2, 1)}
    out, search, asks, _ = run(scores)
    assert (out["present"], out["concept"], search.stop, len(asks)) == (False, "bus", "absent", 1)
    assert out["score"] > 0.9 and not out["mask"].any()
    out, _, asks, _ = run(scores, absence=False)
    assert (out["present"], out["concept"], len(asks)) == (True, "person", 4)


@pytest.mark.parametrize(("scoring", "winner"), [("none", "a"), ("rf", "b"), ("qm", "c"), ("rf*qm", "d")])
def test_ablations_of_the_score(scoring, winner):
    scores = {"a": (0.1, 0.6), "b": (1, 0.6), "c": (0.2, 1), "d": (0.9, 0.9)}
    assert run(scores, scoring=scoring)[0]["concept"] == winner


def test_several_references_take_the_best_mean_and_pool_their_boxes():
    given_ = toy_input(references=2)
    segmenter = ScriptedSegmenter({"a": (0, 1), "b": (0, 1)}, [BOX])
    segmenter.on(given_["references"][0]["image"], {"a": (1, 0), "b": (0.7, 0)})
    segmenter.on(given_["references"][1]["image"], {"a": (0.2, 0), "b": (0.9, 0)})
    out = build_graph(proposer=ScriptedProposer(["a", "b"]), segmenter=segmenter).invoke(given_)
    assert [(c.phrase, c.score) for c in out["trace"].selection.ranking] == [("a", 0.6), ("b", 0.8)]
    assert out["concept"] == "b" and [e.reference for e in out["trace"].exemplars] == [0, 1]
    assert replay(out["trace"]).same


def test_a_qm_pass_that_cannot_matter_is_skipped_and_the_trace_says_so():
    _, search, _, calls = run({"a": (0.6, 1), "b": (0.9, 1)})
    assert ("presence", "a") not in calls and "S <= RF" in search.nodes[0].note


levels = st.sampled_from([0, 0.05, 0.25, 0.5, 0.6, 0.75, 0.8, 0.9, 1])
names = st.lists(st.sampled_from("abcdefghij"), max_size=4)


@given(
    st.fixed_dictionaries({name: st.tuples(levels, levels) for name in "abcdefghij"}),
    names,
    st.dictionaries(st.sampled_from("abcdefghij"), names),
    st.lists(names, max_size=3),
    st.booleans(),
)
def test_the_lazy_search_asks_and_picks_what_an_exhaustive_one_does(scores, initial, refine, restarts, absence):
    lazy, full = (
        run(scores, ScriptedProposer(initial, refine, restarts), names=["j"], lazy=lazy, absence=absence)
        for lazy in (True, False)
    )
    assert (lazy[0]["concept"], lazy[1].stop, lazy[1].winner) == (full[0]["concept"], full[1].stop, full[1].winner)
    assert [r.parent for r in lazy[1].requests] == [r.parent for r in full[1].requests]
    assert replay(lazy[0]["trace"]).same


def one_at_a_time(scores, initial, refine, levels):
    """The phrases that a plain queue tries, by the published rules, when the first level is not restarted."""
    tried, queue = [], [(None, 0)]
    while queue:
        parent, depth = queue.pop(0)
        new = [name for name in dict.fromkeys(refine.get(parent, []) if parent else initial) if name not in tried]
        tried += new
        if any(scores[name] >= 0.8 for name in new) or (new and depth + 1 == levels):
            break
        queue += [(name, depth + 1) for name in new if scores[name] >= 0.5]
    return tried


@given(
    st.fixed_dictionaries({name: st.sampled_from([0.25, 0.5, 0.6, 0.6, 0.7, 0.7, 0.8]) for name in "abcdefghij"}),
    names,
    st.fixed_dictionaries(dict.fromkeys("abcdefghij", names)),
    st.integers(1, 4),
)
def test_rounds_of_requests_build_the_tree_that_one_request_at_a_time_would(scores, initial, refine, rounds):
    pairs = {name: (score, 1) for name, score in scores.items()}
    search = run(pairs, ScriptedProposer(initial, refine), rounds=rounds, restarts=0)[1]
    assert [node.phrase for node in search.nodes] == one_at_a_time(scores, initial, refine, rounds)


def keep_quiet(state, run):
    return {}


def drop_the_concept(state, run):
    return {"selection": Selection()}


def stop_at_once(state, run):
    return {"asks": [], "tree": state["tree"].model_copy(update={"winner": 0, "stop": "rounds"})}


@pytest.mark.parametrize(
    ("variant", "named"),
    [
        ({"nodes": {"prune": stop_at_once}}, "stop_at_once in place of prune"),
        ({"after": {"select": [drop_the_concept]}}, "drop_the_concept after select"),
    ],
)
def test_replay_names_the_users_nodes_that_it_cannot_follow(variant, named):
    again = replay(dog_graph(**variant).invoke(toy_input())["trace"])
    assert named in again.missing
    assert not again.same


def test_replay_follows_a_search_that_the_users_nodes_left_alone():
    assert replay(dog_graph(after={"joint_prompt": [keep_quiet]}).invoke(toy_input())["trace"]).same


def test_stitching_and_a_rounds_requests_overlap_and_arrival_order_does_not_matter():
    stitched, second_done, together = threading.Event(), threading.Event(), threading.Barrier(2, timeout=20)

    class Proposer(ScriptedProposer):
        def propose(self, example, ask, settings):
            assert stitched.wait(20)
            if ask.kind == "refine":
                together.wait()
                assert ask.parent_phrase == "b" or second_done.wait(20)
                second_done.set()
            return super().propose(example, ask, settings)

    class Segmenter(ScriptedSegmenter):
        def exemplars(self, *arguments):
            stitched.set()
            return []

    segmenter = Segmenter({"a": (0.6, 1), "b": (0.6, 1), "a1": (0.9, 1), "b1": (0.9, 1)})
    proposer = Proposer(["a", "b"], {"a": ["a1"], "b": ["b1"]})
    assert build_graph(proposer=proposer, segmenter=segmenter).invoke(toy_input())["concept"] == "a1"


def test_a_late_failure_degrades_and_an_early_or_fatal_one_raises_with_the_trace():
    scores, down = {"a": (0.6, 1)}, EndpointUnavailableError("down")
    out, search, _, _ = run(scores, ScriptedProposer(["a"], {"a": down}))
    assert (out["concept"], out["degraded"], out["trace"].degraded, search.stop) == ("a", True, True, "degraded")
    with pytest.raises(EndpointUnavailableError):
        run(scores, ScriptedProposer(down))
    for raised, caught in ((EndpointAuthError("key"), EndpointAuthError), (KeyError("bug"), RunError)):
        with pytest.raises(caught) as error:
            run(scores, ScriptedProposer(["a"], {"a": raised}))
        assert pickle.loads(pickle.dumps(error.value)).trace.searches[0].nodes[0].phrase == "a"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qurey": "x"}, "Did you mean 'query'"),
        ({"concept": "dog"}, "Did you mean 'concepts'"),
        ({"query": None}, "needs a query"),
        ({"query": "missing.jpg"}, "missing.jpg"),
        ({"query": "https://example.invalid/a.jpg"}, "not fetched"),
        ({"references": []}, "non-empty"),
        ({"references": [{"image": "a", "maks": "b"}]}, "Did you mean 'mask'"),
        ({"profile": "p.json"}, "not both"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        dog_graph().invoke(toy_input() | change)
