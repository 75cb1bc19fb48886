"""Any LangChain chat model as a proposer."""

from typing import Any

from langchain_core.runnables import Runnable
from pydantic import SecretStr

from cgics_graph.errors import EndpointAuthError, EndpointError, EndpointModelError, EndpointUnavailableError
from cgics_graph.mllm.chat import ChatProposer, Completion, Content, storable
from cgics_graph.mllm.responses import brief
from cgics_graph.models.info import ModelInfo
from cgics_graph.settings import MllmSettings
from cgics_graph.settings.secrets import Secrets

# Without this tag, LangGraph would stream the search's JSON to a host's users as chat messages.
_NOT_A_CHAT_MESSAGE = "nostream"
_ERRORS: dict[Any, type[EndpointError]] = {401: EndpointAuthError, 403: EndpointAuthError, 404: EndpointModelError}
_CUT_OFF = ("length", "max_tokens")  # as OpenAI and Ollama say it, and as Anthropic and Gemini do
_MAY_HOLD_SECRETS = ("extra_body", "model_kwargs", "default_headers", "default_query", "client_kwargs")


class LangChainProposer(ChatProposer):
    """`build_graph(proposer=chat_model)` makes one of these.

    The model keeps its own temperature, timeout and retries. Of `settings`, `prompts` and `image_size` apply.
    """

    def __init__(self, model: Runnable[Any, Any], settings: MllmSettings | None = None) -> None:
        super().__init__(settings or MllmSettings())
        self._model = model

    @property
    def info(self) -> ModelInfo:
        model = _innermost(self._model)
        names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
        name = next((name for name in names if isinstance(name, str)), type(model).__name__)
        return ModelInfo(backend="langchain", models={name: None})

    def complete(self, content: Content, wants_concepts: bool) -> Completion:
        model = self._model.with_config(tags=[_NOT_A_CHAT_MESSAGE])
        try:
            return self._read(model.invoke([{"role": "user", "content": content}]))
        except Exception as cause:  # providers' errors share no narrower base
            error = self._explain(cause)
        # Raised out here, it is not chained to the provider's error, which may quote the key.
        raise error

    def _read(self, message: Any) -> Completion:
        text = message if isinstance(message, str) else str(message.text)  # a chain may end in a string parser
        usage = getattr(message, "usage_metadata", None) or {}
        facts = getattr(message, "response_metadata", {})
        ending = facts.get("finish_reason") or facts.get("stop_reason") or facts.get("done_reason")
        served_by = facts.get("model_name") or facts.get("model")
        return Completion(
            text=storable(self._secrets().out_of_answer(text)),
            cut_off=str(ending).lower() in _CUT_OFF,
            input_tokens=usage.get("input_tokens"),
            output_tokens=usage.get("output_tokens"),
            served_by=str(served_by) if served_by else None,
        )

    def _explain(self, cause: Exception) -> EndpointError:
        kind = _ERRORS.get(getattr(cause, "status_code", None), EndpointUnavailableError)
        (name,) = self.info.models
        return kind(
            f"The chat model {name} gave no answer: {type(cause).__name__}, {brief(str(cause), self._secrets())}"
        )

    def _secrets(self) -> Secrets:
        fields = vars(_innermost(self._model))
        keys = [value.get_secret_value() for value in fields.values() if isinstance(value, SecretStr)]
        others = {name: fields.get(name) for name in _MAY_HOLD_SECRETS}
        return Secrets({"key": keys, "bound": getattr(self._model, "kwargs", None), **others})


def _innermost(model: Any) -> Any:
    """The chat model inside what `bind`, `with_retry`, `with_fallbacks` or `|` made of it."""
    for field in ("bound", "runnable", "first"):
        if isinstance(inner := vars(model).get(field), Runnable):
            return _innermost(inner)
    return model
