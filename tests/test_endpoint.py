"""The client, against mocks that behave as each kind of server is known to."""

import base64
import io
import json
import logging
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cgics_graph import build_graph
from cgics_graph.errors import EndpointAuthError, EndpointModelError, EndpointUnavailableError, SettingsError
from cgics_graph.mllm.parsing import parse_concepts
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
