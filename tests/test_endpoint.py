"""The client, against mocks that behave as each kind of server is known to."""

import base64
import io
import json
import logging
import math
import socket
import threading
import time
import traceback
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image

from cgics_graph import Settings, build_graph
from cgics_graph.errors import EndpointAuthError, EndpointModelError, EndpointUnavailableError, SettingsError
from cgics_graph.mllm.parsing import parse_concepts
from cgics_graph.settings.secrets import Secrets
from cgics_graph.testing import ScriptedSegmenter, toy_input
from tests.helpers import dog_segmenter
from tests.mock_server import refuses, says

KEY = "sk-very-secret"


def invoke(server, given_=None, segmenter=None, search=None, **mllm):
    context = {"mllm": server.mllm | mllm, "search": search or {}}
    return build_graph(segmenter=segmenter or dog_segmenter()).invoke(given_ or toy_input(), context=context)


def images(body):
    urls = [part["image_url"]["url"] for part in body["messages"][0]["content"] if "image_url" in part]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(";base64,")[2]))) for url in urls]


def redness(pixels):
    return pixels[..., 0].astype(int) - pixels[..., 1] > 50


def form(body):
    return body.get("response_format", {}).get("type")


def openai_reasoning(body):
    for field in ("max_tokens", "temperature", "n"):
        if field in body:
            return refuses(400, f"Unsupported parameter: '{field}' is not supported with this model.")
    return says() if body["max_completion_tokens"] > 1000 else says("", "length")


def vllm(body):
    return says(reasoning_content='Perhaps {"concepts": ["cat"]}')


def sglang(body):
    return says(None, reasoning='I see. {"concepts": ["dog"]}')


def ollama(body):
    fits = sum(image.width * image.height for image in images(body)) / 28**2 + body["max_tokens"] < 3500
    return says('<think>["cat"]?</think>\n```json\n{"concepts": ["dog"]}\n```') if fits else refuses(500, "context")


def lm_studio(body):
    if form(body) == "json_object" or any(image.format == "WEBP" for image in images(body)):
        return 400, {"error": "'response_format.type' must be 'json_schema' or 'text'"}
    return refuses(400, "this model takes no schema") if form(body) else says("- dog\n- cat")


def gemini(body):
    return (400, [{"error": {"message": 'Unknown name "seed"'}}]) if "seed" in body else says()


def openrouter(body):
    return (200, {"error": {"code": 400, "message": "no structured outputs"}}) if form(body) else says()


def dashscope(body):
    worded = "JSON" in json.dumps(body["messages"][0]["content"][0])
    if form(body) == "json_schema" or not worded or any(min(image.size) <= 10 for image in images(body)):
        return refuses(400, "InvalidParameter")
    return says()


def qwen(body):
    return refuses(400, "aspect ratio") if any(max(i.size) > 200 * min(i.size) for i in images(body)) else says()


@pytest.mark.parametrize(
    "behave", [openai_reasoning, vllm, sglang, ollama, lm_studio, gemini, openrouter, dashscope, qwen]
)
@pytest.mark.parametrize("size", [(3, 4000), (1500, 2000)])
def test_each_server_works_and_what_it_refused_is_remembered(server, behave, size):
    server.behave, image = behave, np.zeros((*size, 3), np.uint8)
    image[:2, :50] = 255
    given_ = {"references": [{"image": image, "mask": image[..., 0]}], "query": image}
    assert invoke(server, given_)["concept"] == "dog"
    server.bodies.clear()
    assert invoke(server, given_)["concept"] == "dog" and len(server.bodies) == 1


def test_a_server_that_takes_one_request_at_a_time(server):
    busy, phrases = threading.Lock(), list("abcde")

    def behave(body):
        if not busy.acquire(blocking=False):
            return *refuses(503, "busy"), {"retry-after": "0.2"}
        time.sleep(0.03)
        busy.release()
        return says(json.dumps(phrases))

    server.behave = behave
    out = invoke(server, segmenter=ScriptedSegmenter(dict.fromkeys(phrases, (0.6, 1))))
    assert not out["degraded"] and len(out["trace"].mllm_requests) == 6


def test_requests_share_a_prefix_and_show_two_views(server):
    out = invoke(server, segmenter=ScriptedSegmenter({"dog": (0.6, 1)}))
    first, second = (body["messages"][0]["content"] for body in server.bodies)
    assert first[:-1] == second[:-1] and '"dog"' in second[-1]["text"] and form(server.bodies[0]) == "json_schema"
    whole, tinted = (np.asarray(image, int) for image in images(server.bodies[0]))
    mask = toy_input()["references"][0]["mask"]
    assert abs(whole[mask].mean() - 230) < 5
    assert redness(tinted).mean() == pytest.approx(1000 / 52**2, abs=0.03)  # the L's box is 40 px, and 1.3 times that
    assert out["trace"].mllm_requests[0].reply.input_tokens == 100


def test_part_mode_shows_a_close_crop(server):
    invoke(server, search={"mode": "part"})
    assert "part" in server.bodies[0]["messages"][0]["content"][0]["text"]
    assert images(server.bodies[0])[1].size == (512, 512)


@pytest.mark.parametrize("side", [20, 200])
def test_a_small_object_fills_the_second_view(server, side):
    image = np.zeros((1500, 2000, 3), np.uint8)
    mask = np.zeros(image.shape[:2], bool)
    mask[700 : 700 + side, 900 : 900 + side] = True
    invoke(server, {"references": [{"image": image, "mask": mask}], "query": image})
    whole, close_up = images(server.bodies[0])
    assert whole.size == (768, 576)
    assert max(close_up.size) == 512
    assert redness(np.asarray(close_up)).mean() > 0.35
    assert "close crop" in server.bodies[0]["messages"][0]["content"][0]["text"]


def test_prompts_can_be_overridden(server):
    Path("initial.txt").write_text("Nenne $count Namen.")
    invoke(server, prompts=Path().absolute())
    assert server.bodies[0]["messages"][0]["content"][-1]["text"] == "Nenne 5 Namen."
    Path("intial.txt").touch()
    with pytest.raises(SettingsError, match="Did you mean 'initial'"):
        invoke(server, prompts=Path().absolute(), retries=0)


def test_only_the_configured_key_is_sent_and_it_is_never_recorded(server, monkeypatch, caplog):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: ambient")
    invoke(server)
    assert "ambient" not in str(server.headers) and "authorization" not in server.headers[0]
    server.behave = lambda body: refuses(401, f"Incorrect key {KEY}")
    with caplog.at_level(logging.DEBUG, "cgics_graph"), pytest.raises(EndpointAuthError) as error:
        invoke(server, api_key=KEY)
    assert server.headers[1]["authorization"] == f"Bearer {KEY}" and len(server.bodies) == 2
    assert KEY not in f"{error.value} {error.value.trace.model_dump_json()} {caplog.text}"
    assert error.value.trace.run_id in caplog.text


@pytest.mark.parametrize(
    ("reply", "error", "requests"),
    [
        (refuses(404, "The model does not exist"), EndpointModelError, 1),
        (refuses(400, "x is not a valid model ID"), EndpointModelError, 1),
        ((400, [{"error": {"message": "API key not valid"}}]), EndpointAuthError, 1),
        ((200, {"error": {"code": 401, "message": "No auth"}}), EndpointAuthError, 1),
        ((*refuses(429, "slow down"), {"retry-after": "0"}), EndpointUnavailableError, 3),
        ((200, "<html>a proxy</html>", {"retry-after": "0"}), EndpointUnavailableError, 3),
        ((307, "", {"location": "/elsewhere"}), EndpointUnavailableError, 1),
    ],
)
def test_failures_are_typed_and_retries_bounded(server, reply, error, requests):
    server.behave = lambda body: reply
    with pytest.raises(error, match=server.mllm["base_url"]):
        invoke(server)
    assert len(server.bodies) == requests


def trickle():
    for _ in range(600):
        time.sleep(0.05)
        yield b" "


@pytest.mark.parametrize(
    "behave", [lambda body: (200, trickle()), lambda body: (500, trickle()), lambda body: time.sleep(2) or says()]
)
def test_a_reply_that_never_ends_times_out(server, behave):
    server.behave = behave
    with pytest.raises(EndpointUnavailableError, match="no complete reply"):
        invoke(server, timeout=0.3, retries=0)


def test_an_endpoint_that_is_down(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(EndpointUnavailableError, match="cannot connect"):
            invoke(server, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1", retries=0)


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ('{"concepts": ["Dog", "the dog", "a brown_dog"]}', ["dog", "brown dog"]),
        ('Sure!\n```json\n{"concepts": ["dog",]}\n```', ["dog"]),
        ("{'concepts': ['dog', 'pet']}", ["dog", "pet"]),
        ('{"concepts": ["dog", "golden retr', ["dog"]),
        ('{"concepts": [{"name": "dog"}, 3, null]}', ["dog"]),
        ('{"concepts": ["It is a dog sitting on the grass"]}', ["dog"]),
        ('maybe ["cat"]</think>["dog"]', ["dog"]),
        ("<think>it may be a cat, or", []),
        ("Here are some names:\n1. Dog\n2. **Puppy** - a young one", ["dog", "puppy"]),
        ("dog, puppy, and pet.", ["dog", "puppy", "pet"]),
        ("The marked object is a fire hydrant.", ["fire hydrant"]),
        ("I'm sorry, I cannot help with that.", []),
        ("", []),
    ],
)
def test_replies_as_models_write_them(text, phrases):
    assert parse_concepts(text) == phrases


@given(st.text() | st.text("[]{}\"',: concepts\n"))
def test_any_text_gives_short_distinct_printable_phrases(text):
    phrases = parse_concepts(text)
    assert len(set(phrases)) == len(phrases)
    assert all(1 <= len(phrase.split()) <= 3 and phrase.isprintable() for phrase in phrases)


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the client would have slept."""
    slept = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=slept.append))
    return slept


def in_turn(*replies):
    remaining = list(replies)
    return lambda body: remaining.pop(0)


def gemini_limit(delay):
    details = [{"@type": "google.rpc.QuotaFailure"}, {"@type": "google.rpc.RetryInfo", "retryDelay": delay}]
    return 429, [{"error": {"code": 429, "message": "You exceeded your current quota", "details": details}}]


def test_geminis_rate_limit_is_waited_out(server, waits):
    server.behave = in_turn(gemini_limit("58s"), refuses(503, "overloaded"), says())
    assert invoke(server)["concept"] == "dog"
    assert waits == [59, 1]


def test_a_quota_that_is_spent_for_the_day_is_reported_at_once(server, waits):
    server.behave = lambda body: gemini_limit("7199s")
    with pytest.raises(EndpointUnavailableError, match="a wait of 7200 s"):
        invoke(server)
    assert waits == []


SPENT = refuses(400, "Could not finish the message because max_tokens or model output limit was reached.")


def test_a_400_for_a_spent_cap_raises_the_cap_and_keeps_the_schema(server):
    def behave(body):
        return SPENT if body.get("max_completion_tokens", math.inf) < 5000 else openai_reasoning(body)

    server.behave = behave
    assert invoke(server)["concept"] == "dog"
    assert server.bodies[-1]["max_completion_tokens"] == 8192
    assert form(server.bodies[-1]) == "json_schema"
    server.bodies.clear()
    invoke(server, timeout=77)
    assert len(server.bodies) == 1


def test_a_cap_that_is_never_enough_ends_in_an_error(server):
    server.behave = lambda body: SPENT
    with pytest.raises(EndpointUnavailableError, match="output limit"):
        invoke(server)
    assert [body["max_tokens"] for body in server.bodies] == [512, 2048, 8192, 16384]


SECRET = 'tok/Zq81"é-Xv93kPw7LmR2'
ECHOES = [
    lambda body: refuses(400, f"Bad request: {body}"),
    lambda body: refuses(422, json.dumps(body["auth"])),
    lambda body: (400, {"detail": [{"input": body["auth"]}]}),
    lambda body: (400, f"<html>{quote(SECRET, safe='')}</html>"),
    lambda body: refuses(400, f"input_value='{SECRET[:9]}...{SECRET[-12:]}'"),
    lambda body: says(f"Your request had {SECRET} in it."),
]


@pytest.mark.parametrize("echo", ECHOES)
def test_an_echoed_secret_reaches_no_trace_checkpoint_or_log(server, caplog, echo):
    server.behave = lambda body: echo(body) if len(server.bodies) > 1 else says()
    settings = Settings(mllm=server.mllm | {"extra_body": {"auth": [{"value": SECRET}]}})
    saver = InMemorySaver()
    graph = build_graph(settings, segmenter=ScriptedSegmenter({"dog": (0.6, 1)}), checkpointer=saver)
    with caplog.at_level(logging.DEBUG):
        out = graph.invoke(toy_input(), {"configurable": {"thread_id": "1"}})
    kept = [out["trace"].model_dump_json(), saver.blobs, saver.writes, caplog.text, settings, settings.model_dump()]
    assert server.bodies[-1]["auth"] == [{"value": SECRET}]
    assert "Zq81" not in str(kept)
    assert "Xv93" not in str(kept)


def test_no_secret_is_in_an_error_or_in_what_it_is_chained_to(server, caplog):
    token = "a1B2c3D4e5F6g7H8i9"
    server.behave = lambda body: refuses(404, f"No route /{token}/v1 for {body['user']} with pin {body['pin']}")
    mllm = {"base_url": server.mllm["base_url"].replace("/v1", f"/{token}/v1"), "model": "m"}
    mllm["extra_body"] = {"user": "correcthorse", "pin": 9731}
    with caplog.at_level(logging.DEBUG), pytest.raises(EndpointModelError) as caught:
        invoke(server, **mllm)
    assert str(caught.value).endswith("No route /[hidden]/v1 for [hidden] with pin [hidden]")
    assert caught.value.__context__ is None
    assert token not in f"{caught.value} {caught.value.trace.model_dump_json()} {Settings(mllm=mllm)!r}"
    assert "HTTP Request: POST" in caplog.text
    assert token not in caplog.text


def test_names_that_extra_body_offers_stay_in_the_answer(server):
    server.behave = lambda body: says("bicycle")
    out = invoke(server, segmenter=ScriptedSegmenter({"bicycle": (1, 1)}), extra_body={"guided_choice": ["bicycle"]})
    assert out["concept"] == "bicycle"


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter/22@localhost/v1",
        "http://me:22/hunter@localhost/v1",
        "http://me:hunter#22@localhost/v1",
        "http://me:[hunter]@localhost/v1",
        "http://localhost/v1?key=hunter",
        "http://localhost:hunter/v1",
    ],
)
def test_a_url_with_a_password_is_refused_without_being_shown(url):
    with pytest.raises(SettingsError, match="base_url") as caught:
        Settings(mllm={"base_url": url, "model": "m"})
    assert "hunter" not in "".join(traceback.format_exception_only(caught.value))


@given(st.text(min_size=8, max_size=40).filter(lambda text: "hidden" not in text), st.text(), st.text())
def test_any_secret_is_hidden_wherever_an_error_quotes_it(secret, before, after):
    assert secret not in Secrets({"field": [secret]}).out_of_error(before + secret + after)


@pytest.mark.parametrize(
    "junk",
    [
        "As an AI, I can\u2019t identify people. For safety, please ask something else, as I cannot help.",
        "No.",
        '{"concepts": ["N/A", "unknown", "I cannot tell"]}',
        "<html><body>Bad gateway</body></html>",
        "%%% ### ???",
        "<|im_end|>",
    ],
)
def test_refusals_and_junk_hold_no_concept_and_degrade_the_answer(server, junk):
    server.behave = lambda body: says(junk)
    assert parse_concepts(junk) == []
    assert invoke(server)["degraded"]
