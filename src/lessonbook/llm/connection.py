"""Sends requests to a model through pydantic-ai. That is slow to import, so this module is imported on first use."""

import asyncio
import os
import re
from contextlib import AsyncExitStack, suppress
from copy import copy
from typing import Any, NamedTuple, Self, cast

from pydantic_ai import (
    Agent,
    ModelHTTPError,
    ModelProfile,
    ModelRequest,
    ModelResponse,
    ModelSettings,
    SystemPromptPart,
    ToolDefinition,
    UserPromptPart,
)
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelAPIError, ModelConnectionError, ModelQuotaExceededError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.providers import Provider

from lessonbook.errors import ModelError
from lessonbook.llm.questions import Question, Quirks, has_thinking
from lessonbook.threads import DaemonExecutor

API_KEY_ENV_VAR = "LESSONBOOK_LLM_KEY"
MAX_RETRY_AFTER_S = 24 * 3600.0
_NO_CREDIT = re.compile("credit balance|insufficient.(?:quota|credit|balance)", re.I)
"""How providers say so through a proxy, where pydantic-ai cannot tell whose error it is."""
_CHAT_PREFIX = re.compile(r"^(?:openai|openai-chat|ollama|vllm):")
_MISLEADING_HINT = re.compile(" To try Pydantic AI| Did you mean '")
"""The start of hints that are cut from pydantic-ai's errors: they suggest its test model, or another provider."""


class Reply(NamedTuple):
    text: str
    truncated: bool
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    """In US dollars, if the provider said or its prices are known, with any discount for cached tokens."""


class ProviderError(ModelError):
    """A request got no reply. `rejected` means that the provider is up, but refused this particular request."""

    def __init__(self, cause: Exception) -> None:
        status = cause.status_code if isinstance(cause, ModelHTTPError) else None
        text = _MISLEADING_HINT.split(str(cause) or type(cause).__name__)[0][:300].rstrip(".")
        self.out_of_credit = isinstance(cause, ModelQuotaExceededError) or bool(status and _NO_CREDIT.search(text))
        if self.out_of_credit:
            text += ". Its account has no credit left"
        elif text.startswith("Unknown model:"):
            text += ". Name it as provider:name, as in anthropic:claude-haiku-4-5, or set llm_url to its server's URL"
        elif isinstance(cause, ModelConnectionError | TimeoutError):
            text += ". Check that its server is running and can be reached"
        elif status in (401, 403):
            text += f". Check the API key. With llm_url, it is read from {API_KEY_ENV_VAR}"
        elif status in (400, 413) and "context" in text:
            text += ". Set llm_context to the model's context length"
        super().__init__(text)
        self.rejected = status in (400, 413, 422)
        self.retry_after = min(cause.retry_after or 0, MAX_RETRY_AFTER_S) if isinstance(cause, ModelAPIError) else 0
        self.timed_out = isinstance(cause, TimeoutError)


class ModelConnection:
    """Access to a model from one event loop. Leaving the `async with` block closes its HTTP connections."""

    def __init__(self, model: str | Model, base_url: str | None, timeout: float, quirks: Quirks) -> None:
        self._exit_stack = AsyncExitStack()
        self._timeout = timeout
        self._quirks = quirks
        try:
            self._model = self._isolate(_model_at_url(str(model), base_url) if base_url else infer_model(model))
        except Exception as error:  # Each provider has its own errors for a missing key or package.
            raise ProviderError(error) from error
        self._has_custom_url = base_url is not None
        self._headers = _headers(self._model, self._has_custom_url)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit_stack.aclose()

    @property
    def thinks(self) -> bool:
        return bool(self._model.profile.get("supports_thinking"))

    async def request(self, question: Question[Any], max_tokens: int, is_retry: bool) -> Reply:
        """Send one request. On a retry, sample at the default temperature and require any output tool to be called."""
        message = ModelRequest([SystemPromptPart(question.instructions), UserPromptPart(question.prompt)])
        # No retries in the SDK: `Client` retries instead, so that every attempt counts against the daily cap.
        settings = ModelSettings(max_tokens=max_tokens, max_retries=0, extra_headers=self._headers)
        if self._has_custom_url:
            newer = {"openai_chat_supports_max_completion_tokens": self._quirks.refuses_max_tokens}
            self._model.profile = cast("ModelProfile", {**self._model.profile, **newer})
        if self._has_custom_url and not is_retry:
            settings["temperature"] = 0  # Small local models ramble at their server's default temperature.
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                with Agent.using_thread_executor(DaemonExecutor()):  # Runs a blocking FunctionModel.
                    response = await model_request(
                        self._model,
                        [message],
                        model_settings=settings,
                        model_request_parameters=self._output_parameters(question, is_retry),
                        instrument=False,
                    )
        except Exception as error:  # A custom Model can raise any exception.
            timeout = TimeoutError(f"it did not answer within {self._timeout:g} seconds")
            failure = ProviderError(timeout if deadline.expired() else error)
            # If the server refuses structured output, later requests describe the schema in the prompt instead.
            self._quirks.refuses_schemas |= failure.rejected and bool(re.search("format|schema|tool", str(error)))
            self._quirks.refuses_max_tokens |= failure.rejected and "max_completion_tokens" in str(error)
            raise failure from error
        calls = response.tool_calls
        text = calls[-1].args_as_json_str() if calls else response.text or ""
        self._quirks.thinks |= bool((response.thinking or "").strip()) or has_thinking(text)
        usage, is_cut = response.usage, response.finish_reason == "length"
        return Reply(text, is_cut, usage.input_tokens, usage.output_tokens, self._cost(response))

    def _cost(self, response: ModelResponse) -> float | None:
        if response.usage.cost is not None:
            return float(response.usage.cost)
        with suppress(LookupError, AssertionError):
            return None if self._has_custom_url else float(response.cost().total_price)
        return None

    def _output_parameters(self, question: Question[Any], is_retry: bool) -> ModelRequestParameters:
        """Choose the strictest structured output mode that the model supports: native, tool call or prompted."""
        schema = question.output_type.model_json_schema()
        definition = OutputObjectDefinition(schema, name="answer")
        if self._quirks.refuses_schemas:
            return ModelRequestParameters(output_mode="prompted", output_object=definition)
        # A FunctionModel claims to support every mode, but is usually written to call an output tool.
        if self._model.profile.get("supports_json_schema_output") and self._model.system != "function":
            return ModelRequestParameters(output_mode="native", output_object=definition)
        tool = ToolDefinition(
            name="answer", description="Gives the answer.", parameters_json_schema=schema, kind="output"
        )
        return ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=not is_retry)

    def _isolate(self, model: Model) -> Model:
        """Return a copy of the model that is set up for this event loop. The host agent may be using the original."""
        if isinstance(model, InstrumentedModel):
            return self._isolate(model.wrapped)
        if isinstance(model, WrapperModel):
            wrapper = copy(model)
            wrapper.wrapped = self._isolate(model.wrapped)
            return wrapper
        provider = getattr(model, "provider", None)
        if provider is None or not hasattr(provider.client, "with_options"):
            return model
        model = copy(model)
        # pydantic-ai strips a <think> tag that is never closed, which would make a draft look like the answer.
        # With tags that never occur, the reply reaches `parse` unchanged.
        model.profile = {**model.profile, "thinking_tags": ("<\0>", "</\0>")}
        if http := _new_http_client(provider):
            self._exit_stack.push_async_callback(http.aclose)
            # Models send requests through their `client` property. It has no setter, so a subclass overrides it.
            client = provider.client.with_options(http_client=http)
            model.__class__ = type(type(model).__name__, (type(model),), {"client": client})
        return model


def _new_http_client(provider: Provider[Any]) -> Any:
    """Return an HTTP client like the provider's but with its own pool, since a connection belongs to one event loop.

    Return None if the user supplied the client: it may have a proxy or a transport that cannot be copied.
    """
    # pydantic-ai has no API that tells the two apart. But a provider keeps a client that it created, in order to close
    # it, and passes a user's straight to the SDK. (OAuth providers keep both, so theirs is always replaced.)
    for http in vars(provider).values():
        if hasattr(http, "event_hooks"):
            return type(http)(auth=http.auth, headers=http.headers, timeout=http.timeout, event_hooks=http.event_hooks)
    return None


def _model_at_url(name: str, base_url: str) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    provider = OpenAICompatibleProvider("llm_url", base_url=base_url, profile={"supports_json_schema_output": True})
    return OpenAIChatModel(_CHAT_PREFIX.sub("", name), provider=provider)


def _headers(model: Model, has_custom_url: bool) -> dict[str, Any]:
    # No keep-alive: a connection left in a user-supplied pool would outlive this event loop and break a later request.
    headers: dict[str, Any] = {**(model.settings or {}).get("extra_headers", {}), "Connection": "close"}
    if has_custom_url:
        from openai import omit

        # The OpenAI SDK adds headers from environment variables. They must not be sent to another server.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers |= dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)], omit)
        headers["Authorization"] = f"Bearer {os.environ.get(API_KEY_ENV_VAR) or 'none'}"
    return headers
