"""LangChain chat models as proposers, and questions about pictures."""

from types import SimpleNamespace

import numpy as np
import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import SecretStr

from cgics_graph import Settings, build_graph
from cgics_graph.errors import EndpointAuthError, InputError, SettingsError, SetupError
from cgics_graph.mllm import Proposer, as_proposer, ask_about, load_proposer
from cgics_graph.testing import toy_input
from tests.helpers import dog_segmenter
from tests.mock_server import says

PICTURE = np.zeros((1000, 2000, 3), np.uint8)


class ChatModel(BaseChatModel):
    model_name: str = "seer"
    api_key: SecretStr = SecretStr("sk-very-secret")
    answer: object = '```json\n{"concepts": ["cat", "Dog"]}\n```'
    seen: list = []  # noqa: RUF012 (pydantic copies it)

    @property
    def _llm_type(self):
        return "test"

    def _generate(self, messages, **_):
        self.seen.append(messages[0].content)
        if isinstance(self.answer, Exception):
            raise self.answer
        usage = {"input_tokens": 90, "output_tokens": 9, "total_tokens": 99}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.answer, usage_metadata=usage))])


def graph_on(model):
    return build_graph(proposer=model, segmenter=dog_segmenter())


def test_a_chat_model_gets_the_same_message_as_an_endpoint(server):
    model = ChatModel()
    out = graph_on(model).invoke(toy_input())
    build_graph({"mllm": server.mllm}, segmenter=dog_segmenter()).invoke(toy_input())
    assert out["concept"] == "dog"
    assert out["trace"].mllm_tokens == 99
    assert model.seen == [server.bodies[0]["messages"][0]["content"]]


@pytest.mark.parametrize(
    "model",
    [
        ChatModel().bind(temperature=0).with_retry(),
        ChatModel().with_fallbacks([ChatModel()]),
        ChatModel() | StrOutputParser(),
        ChatModel(answer=[{"type": "thinking", "thinking": '["cat"]'}, {"type": "text", "text": '["dog"]'}]),
    ],
)
def test_wrapped_models_and_content_blocks(model):
    out = graph_on(model).invoke(toy_input())
    assert out["concept"] == "dog"
    assert out["trace"].mllm.models == {"seer": None}


def test_the_search_is_not_streamed_as_chat_messages():
    assert list(graph_on(ChatModel()).stream(toy_input(), stream_mode="messages", subgraphs=True)) == []


def test_a_providers_error_is_typed_and_holds_no_key():
    refusal = RuntimeError("Incorrect key sk-very-secret")
    refusal.status_code = 401
    with pytest.raises(EndpointAuthError) as caught:
        graph_on(ChatModel(answer=refusal)).invoke(toy_input())
    assert str(caught.value) == "The chat model seer gave no answer: RuntimeError, Incorrect key [hidden]"
    assert caught.value.__context__ is None


@pytest.mark.parametrize(("given", "message"), [("gpt-4.1", "not str"), (ChatModel, r"pass ChatModel\(\)")])
def test_what_is_no_proposer_is_named(given, message):
    with pytest.raises(SettingsError, match=message):
        as_proposer(given, Settings())


def test_an_endpoint_answers_a_question_in_full_and_without_our_schema(server):
    server.behave = lambda body: says("<think>Hm.</think> Yes.") if body["max_tokens"] > 512 else says("Ye", "length")
    reply = load_proposer(Settings(mllm=server.mllm)).ask("Is it a dog?", [PICTURE, PICTURE[::-1]])
    assert reply.text == "Yes."
    assert reply.input_tokens == 200
    assert "response_format" not in server.bodies[0]
    assert [part["type"] for part in server.bodies[0]["messages"][0]["content"]] == ["image_url", "image_url", "text"]


def test_a_chat_model_answers_a_question():
    assert as_proposer(ChatModel(answer="No."), Settings()).ask("Is it a dog?", [PICTURE]).text == "No."


class OnlyProposes(Proposer):
    def propose(self, example, ask, settings):
        raise NotImplementedError


@pytest.mark.parametrize("proposer", [OnlyProposes(), SimpleNamespace(propose=None)])
def test_a_proposer_that_cannot_answer_says_what_to_add(proposer):
    with pytest.raises(SetupError, match=r"ask\(self, question, pictures\)"):
        ask_about(proposer, "Is it a dog?", [PICTURE])


@pytest.mark.parametrize(
    ("pictures", "message"),
    [(PICTURE, "in a list"), ([PICTURE[..., 0] > 0], r"bool of shape \(1000, 2000\)"), (["dog.jpg"], "got str")],
)
def test_bad_pictures_are_named(pictures, message):
    with pytest.raises(InputError, match=message):
        ask_about(as_proposer(ChatModel(), Settings()), "Is it a dog?", pictures)
