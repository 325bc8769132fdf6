"""One request to a model. The only module that talks to pydantic-ai, which is slow to import."""

import asyncio
import os
import re
from contextlib import AsyncExitStack
from copy import copy
from typing import Any, NamedTuple, Self, cast

from pydantic_ai import (
    Agent,
    ModelHTTPError,
    ModelRequest,
    ModelSettings,
    SystemPromptPart,
    ToolDefinition,
    UserPromptPart,
)
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.output import OutputObjectDefinition

from lessonbook.errors import ModelError
from lessonbook.llm.questions import Question
from lessonbook.threads import DaemonExecutor

KEY_VARIABLE = "LESSONBOOK_LLM_KEY"
THINKING_TOKENS = 4000
_CHAT_PREFIX = re.compile(r"^(?:openai|openai-chat|ollama|vllm):")
_POOR_ADVICE = re.compile(" To try Pydantic AI| Did you mean '")
"""pydantic-ai offers a stand-in that makes up its answers, or another model of another provider."""


class Reply(NamedTuple):
    text: str
    cut_off: bool
    prompt_tokens: int
    completion_tokens: int


class ProviderError(ModelError):
    """No reply came. If the request was `rejected`, the provider is up and objects to this one."""

    def __init__(self, cause: Exception) -> None:
        status = cause.status_code if isinstance(cause, ModelHTTPError) else None
        text = _POOR_ADVICE.split(str(cause) or type(cause).__name__)[0][:300].rstrip(".")
        if text.startswith("Unknown model:"):
            text += ". Name it as provider:name, as in openai:gpt-5-mini, or give its server as llm_url"
        elif isinstance(cause, ModelConnectionError | TimeoutError):
            text += ". Check that its server is running and can be reached"
        elif status in (401, 403):
            text += f". Check its key, which for llm_url is {KEY_VARIABLE}"
        elif status in (400, 413) and "context" in text:
            text += ". Set llm_context to the model's context length"
        super().__init__(text)
        self.rejected = status in (400, 413, 422)
        self.is_late = isinstance(cause, TimeoutError)


class ModelConnection:
    """The model, for the life of one event loop."""

    def __init__(self, model: str | Model, base_url: str | None, timeout: float) -> None:
        self._closing = AsyncExitStack()
        self._timeout = timeout
        self._has_schemas = True
        try:
            self._model = self._open(model, base_url)
        except Exception as error:  # Each provider has its own errors for a missing key or package.
            raise ProviderError(error) from error
        self._is_foreign = base_url is not None
        self._headers = _headers(self._model, self._is_foreign)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._closing.aclose()

    def room(self, question: Question[Any]) -> int:
        """The most tokens that the reply may take."""
        return question.reply_tokens + (THINKING_TOKENS if self._model.profile.get("supports_thinking") else 0)

    async def request(self, question: Question[Any], insist: bool) -> Reply:
        message = ModelRequest([SystemPromptPart(question.instructions), UserPromptPart(question.prompt)])
        # The client retries, so that every attempt passes the cap.
        settings = ModelSettings(max_tokens=self.room(question), max_retries=0, extra_headers=self._headers)
        if self._is_foreign and not insist:
            settings["temperature"] = 0  # Local servers sample freely by default, and small models then ramble.
        limit = asyncio.timeout(self._timeout)
        try:
            async with limit:
                with Agent.using_thread_executor(DaemonExecutor()):  # For a model that is a blocking function.
                    response = await model_request(
                        self._model,
                        [message],
                        model_settings=settings,
                        model_request_parameters=self._output(question, insist),
                        instrument=False,
                    )
        except Exception as error:  # A Model may be anyone's code, and raise anything.
            late = TimeoutError(f"it did not answer within {self._timeout:g} seconds")
            failure = ProviderError(late if limit.expired() else error)
            self._has_schemas &= not (failure.rejected and bool(re.search("format|schema|tool", str(error))))
            raise failure from error
        calls = response.tool_calls
        text = calls[-1].args_as_json_str() if calls else response.text or ""
        return Reply(
            text, response.finish_reason == "length", response.usage.input_tokens, response.usage.output_tokens
        )

    def _output(self, question: Question[Any], insist: bool) -> ModelRequestParameters:
        """The strictest way that the model has of being held to a schema."""
        schema = question.shape.model_json_schema()
        described = OutputObjectDefinition(schema, name="answer")
        if not self._has_schemas:
            return ModelRequestParameters(output_mode="prompted", output_object=described)
        # A function that stands in for a model claims every mode, and is most often written for an output tool.
        if self._model.profile.get("supports_json_schema_output") and self._model.system != "function":
            return ModelRequestParameters(output_mode="native", output_object=described)
        tool = ToolDefinition(
            name="answer", description="Gives the answer.", parameters_json_schema=schema, kind="output"
        )
        return ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=not insist)

    def _open(self, named: str | Model, base_url: str | None) -> Model:
        model: Any = _at_url(str(named), base_url) if base_url else infer_model(named)
        while isinstance(model, InstrumentedModel):
            model = model.wrapped
        if hasattr(model, "_provider") and hasattr(model._provider.client, "with_options"):
            model = copy(model)
            # pydantic-ai drops a <think> that is never closed, which would pass a draft off as the answer.
            model.profile = {**model.profile, "thinking_tags": ("<\0>", "</\0>")}
            if model._provider._http_client_factory:
                model._provider = self._with_own_connections(model._provider)
        return cast(Model, model)

    def _with_own_connections(self, shared: Any) -> Any:
        """The agent may be using the same provider, and connections belong to one event loop."""
        provider, http = copy(shared), shared._http_client_factory()
        provider._client = copy(shared.client)
        provider._set_http_client(http)
        self._closing.push_async_callback(http.aclose)
        return provider


def _at_url(name: str, base_url: str) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    provider = OpenAICompatibleProvider("llm_url", base_url=base_url, profile={"supports_json_schema_output": True})
    return OpenAIChatModel(_CHAT_PREFIX.sub("", name), provider=provider)


def _headers(model: Model, is_foreign: bool) -> dict[str, Any]:
    # A connection left in a pool that the agent shares would outlive this event loop, and fail its next user.
    headers: dict[str, Any] = {**(model.settings or {}).get("extra_headers", {}), "Connection": "close"}
    if is_foreign:
        from openai import omit

        # OpenAI's client adds headers from the environment, which are meant for OpenAI alone.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers |= dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)], omit)
        headers["Authorization"] = f"Bearer {os.environ.get(KEY_VARIABLE) or 'none'}"
    return headers
