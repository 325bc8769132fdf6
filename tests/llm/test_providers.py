"""What providers and local servers do, in the response shapes that their SDKs parse. The numbers are made up."""

import time

import pytest
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openrouter import OpenRouterProvider

from lessonbook import Lessonbook
from lessonbook.llm import Client, Usage
from tests.llm.test_client import FINAL, QUESTION, Word, ask
from tests.llm_reflection.scripts import add
from tests.mock_llm import MockLLM, Reply


def openai(url):
    return OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=url, api_key="made-up"))


def anthropic(url):
    return AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(base_url=url, api_key="made-up"))


def openrouter(url):
    provider = OpenRouterProvider(openai_client=AsyncOpenAI(base_url=url, api_key="made-up"))
    return OpenRouterModel("qwen/qwen3-8b", provider=provider)


CHAT_USAGE = {"prompt_tokens": 2000, "completion_tokens": 100, "total_tokens": 2100}
OPENAI = {
    "usage": CHAT_USAGE
    | {"prompt_tokens_details": {"cached_tokens": 1000}, "completion_tokens_details": {"reasoning_tokens": 64}}
}
OPENROUTER = {"provider": "Alibaba", "usage": CHAT_USAGE | {"cost": 0.00042, "is_byok": False}}
ANTHROPIC = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "text", "text": FINAL}],
    "stop_reason": "end_turn",
    "usage": {
        "input_tokens": 1000,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 1000,
        "output_tokens": 100,
    },
}


@pytest.mark.parametrize(
    ("model", "body", "cost"),
    [
        (openai, OPENAI, (1000 * 0.15 + 1000 * 0.075 + 100 * 0.6) / 1e6),
        (anthropic, ANTHROPIC, (1000 * 1 + 1000 * 0.1 + 100 * 5) / 1e6),
        (openrouter, OPENROUTER, 0.00042),
    ],
)
def test_usage_and_price_count_cached_and_reasoning_tokens(store, model, body, cost):
    usage = Usage()
    with MockLLM(lambda _: Reply(FINAL, body=body)) as llm:
        client = Client(model(llm.url), store)
        assert client.ask([QUESTION], usage) == [Word(word="final")]
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cost) == (2000, 100, pytest.approx(cost))
    assert client.daily_tokens - client.tokens_left() == 2100


@pytest.mark.parametrize(
    ("model", "options", "window"),
    [
        ("anthropic:claude-haiku-4-5", {}, 200_000),
        (openai("http://127.0.0.1:1/v1"), {}, 128_000),
        ("anthropic:claude-haiku-4-5", {"context_tokens": 9000}, 9000),
        ("openai:gpt-4o-mini", {"base_url": "http://127.0.0.1:1/v1"}, 8000),
        ("nobody:nothing", {}, 8000),
    ],
)
def test_the_models_own_window_is_used_where_it_is_known(store, model, options, window):
    assert Client(model, store, **options).window == window


def thinker(tokens):
    """Like Ollama, it reads only `max_tokens`, and gives its reasoning in a field of its own."""

    def script(request):
        is_cut = request.body["max_tokens"] < tokens
        message = {"role": "assistant", "content": "" if is_cut else FINAL, "reasoning": "Let me see."}
        return Reply(
            body={"choices": [{"index": 0, "message": message, "finish_reason": "length" if is_cut else "stop"}]}
        )

    return script


def test_a_thinking_model_behind_a_url_has_room_at_once(store):
    answers, usage, _ = ask(store, thinker(3000))
    assert (answers, usage.calls) == ([Word(word="final")], 1)


def test_a_model_that_was_cut_off_while_thinking_gets_more_room_and_shorter_prompts(store):
    with MockLLM(thinker(4050)) as llm:
        client = Client("qwen3:8b", store, base_url=llm.url, daily_tokens=30_000)
        assert [client.ask([QUESTION], Usage()) for _ in range(2)] == [[Word(word="final")]] * 2
    assert (len(llm.requests), client.context_tokens) == (3, 4000)


def test_a_server_that_refuses_max_tokens_gets_the_newer_field(store):
    refusal = Reply("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", status=400)
    answers, _, requests = ask(store, lambda request: refusal if "max_tokens" in request.body else FINAL)
    assert answers == [Word(word="final")]
    assert requests[1].body["max_completion_tokens"]


def test_a_short_retry_after_is_waited_out(store):
    times = []

    def script(_):
        times.append(time.monotonic())
        return FINAL if len(times) > 1 else Reply(status=429, headers={"Retry-After": "1"})

    assert ask(store, script)[0] == [Word(word="final")]
    assert times[1] - times[0] >= 0.95


def test_a_long_retry_after_holds_for_later_reflections_too(location):
    with MockLLM(lambda _: Reply(status=429, headers={"Retry-After": "3600"})) as llm:
        for _ in range(2):
            with Lessonbook(location, llm="mock", llm_url=llm.url, embedder=None, background=False) as book:
                add(book, range(3))
                assert "wait for 60 minutes" in book.reflect().metadata["llm"]["errors"][0]
    assert len(llm.requests) == 1


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"type": "invalid_request_error", "message": "Your credit balance is too low to access the API."}),
        (429, {"type": "insufficient_quota", "code": "insufficient_quota", "message": "You exceeded your quota."}),
        (402, {"code": 402, "message": "Payment required"}),
    ],
)
def test_an_account_without_credit_costs_one_call_a_reflection_and_blames_no_run(location, status, error):
    with (
        MockLLM(lambda _: Reply(status=status, body={"error": error})) as llm,
        Lessonbook(location, llm="mock", llm_url=llm.url, embedder=None, background=False) as book,
    ):
        add(book, range(4))
        for _ in range(5):
            spent = book.reflect().metadata["llm"]
    assert (len(llm.requests), spent["pending"]) == (5, 4)
    assert "no credit" in spent["errors"][0]
