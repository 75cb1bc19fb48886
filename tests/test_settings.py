from pathlib import Path

import pytest

from cgics_graph import Settings
from cgics_graph.errors import SettingsError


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
