import pickle
from pathlib import Path

import pytest

from cgics_graph import Settings, build_graph
from cgics_graph.errors import SettingsError
from cgics_graph.testing import toy_input
from tests.helpers import dog_segmenter


def test_defaults_are_the_published_values():
    s = Settings().search
    assert (s.candidates, s.restarts, s.stop_threshold, s.prune_threshold) == (5, 3, 0.8, 0.5)
    assert (s.tint_alpha, s.crop_scale, s.instance_threshold, s.canvas) == (0.3, 1.3, 0.5, "horizontal")


def test_context_beats_variables_which_beat_the_file(monkeypatch):
    Path("cgics.toml").write_bytes(b"\xef\xbb\xbf[search]\r\nrounds = 1\r\nrestarts = 1\r\ncandidates = 1\r\n")
    monkeypatch.setenv("CGICS_SEARCH__RESTARTS", "2")
    monkeypatch.setenv("CGICS_SEARCH__CANDIDATES", "2")
    search = Settings().merged({"search": {"candidates": 3}}).search
    assert (search.rounds, search.restarts, search.candidates) == (1, 2, 3)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"mlm": {}}, "Did you mean 'mllm'"),
        ({"search": {"round": 2}}, "Did you mean 'rounds'"),
        ({"search": {"stop_threshold": 2}}, "stop_threshold"),
        ({"segmenter": "lite"}, "table of settings"),
        ({"mllm": {"base_url": "localhost:8000", "model": "m"}}, "expected a URL"),
        ({"mllm": {"base_url": "http://me:hunter22@localhost/v1", "model": "m"}}, "no password"),
        ({"mllm": {"base_url": "http://localhost/v1", "api_key": "hunter22"}}, "model must"),
    ],
)
def test_a_bad_setting_is_named_and_secrets_are_not(sections, message):
    with pytest.raises(SettingsError, match=message) as error:
        Settings(**sections)
    assert "hunter22" not in str(error.value)


def test_a_misspelt_variable_is_an_error_and_an_unrelated_one_is_not(monkeypatch):
    monkeypatch.setenv("CGICS_DATA_DIR", "x")
    assert Settings().mllm.model is None
    monkeypatch.setenv("CGICS_MLLM_MODEL", "x")
    with pytest.raises(SettingsError, match="Did you mean CGICS_MLLM__MODEL"):
        Settings()


def test_a_key_does_not_follow_a_change_of_endpoint():
    first = Settings(mllm={"base_url": "http://127.0.0.1:1/v1", "model": "m", "api_key": "secret-key"})
    assert first.merged({"mllm": {"model": "n"}}).mllm.api_key.get_secret_value() == "secret-key"
    assert first.merged({"mllm": {"base_url": "http://127.0.0.1:2/v1"}}).mllm.api_key is None
    assert "secret-key" not in repr(first) + first.model_dump_json()


def test_a_settings_object_layers_as_a_dict_does(monkeypatch):
    Path("cgics.toml").write_text("[search]\nrounds = 2\n")
    Path("other.toml").write_text("[search]\nrounds = 5\n")
    monkeypatch.setenv("CGICS_SEARCH__RESTARTS", "2")
    bound = Settings(search={"rounds": 1, "restarts": 1}, trace={"thumbnails": True})
    assert bound.merged(Settings()) == bound
    assert bound.merged(Settings(search={"candidates": 3})) == bound.merged({"search": {"candidates": 3}})
    assert bound.merged(Settings("other.toml")) == bound.merged({"search": {"rounds": 5}})
    assert bound.merged(Settings().merged({"search": {"restarts": 2}})).search.restarts == 2
    assert bound.merged(pickle.loads(pickle.dumps(Settings()))) == bound


@pytest.mark.parametrize("kind", [dict, Settings])
def test_a_context_keeps_the_bound_settings_and_takes_no_secret_to_another_endpoint(kind, server, monkeypatch):
    monkeypatch.setenv("CGICS_MLLM__API_KEY", "sk-of-the-first")
    first = {"base_url": "http://127.0.0.1:1/v1", "model": "m", "extra_body": {"token": "also-of-the-first"}}
    graph = build_graph({"mllm": first, "search": {"rounds": 1}}, segmenter=dog_segmenter())
    out = graph.invoke(toy_input(), context=kind(mllm=server.mllm))
    assert out["trace"].settings["search"]["rounds"] == 1
    assert len(server.bodies) == 1
    assert "of-the-first" not in repr((server.bodies, server.headers))
