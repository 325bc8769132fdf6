import asyncio
import json
import subprocess
import sys
import threading
import time
from functools import partial

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.models import test
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.openai import OpenAIProvider

from lessonbook.errors import ModelError, UsageError
from lessonbook.llm import Client, Failure, Question, Usage, at_most, reflecting
from lessonbook.llm.questions import parse
from tests.mock_llm import MockLLM, Reply


class Word(BaseModel):
    word: str = at_most(characters=20)


QUESTION = Question('Reply with JSON that has a "word".', "Say a word.", Word, reply_tokens=100)
FINAL, DRAFT = '{"word": "final"}', '{"word": "draft"}'


def ask(store, script, questions=(QUESTION,), **options):
    usage = Usage()
    with MockLLM(script) as llm:
        return Client("mock", store, base_url=llm.url, **options).ask(questions, usage), usage, llm.requests


@pytest.mark.parametrize(
    "reply",
    [
        FINAL,
        f"<think>Perhaps {DRAFT}</think>\n{FINAL}",
        f"Perhaps {DRAFT}</think>{FINAL}",
        f"First {DRAFT}, but rather:\n```json\n{FINAL}\n```\nUse {{braces}} well.",
        Reply(FINAL, tool="answer"),
    ],
)
def test_fault_18_the_final_json_is_used(store, reply):
    answers, usage, _ = ask(store, lambda _: reply)
    assert answers == [Word(word="final")]
    assert (usage.calls, usage.errors) == (1, [])


@pytest.mark.parametrize(
    "reply",
    [
        f"<think>Perhaps {DRAFT}",
        f"<think>{DRAFT}",
        f"<think>{DRAFT}</think>",
        f'{DRAFT} or rather {{"word": "fin',
        Reply(f"{DRAFT} and so on " * 50, finish_reason="length"),
        "and so on " * 20_000,
        '{"other": 1}',
        '{"word": "half an emoji: \\ud83d"}',
        "",
        Reply(FINAL, broken=True),
        Reply(status=429),
    ],
    ids=range(11),
)
def test_fault_18_a_draft_is_never_used_and_attempts_are_bounded(store, reply):
    (answer,), usage, requests = ask(store, lambda _: reply)
    assert isinstance(answer, Failure)
    assert len(requests) == usage.calls == 2
    assert usage.errors == [answer.message]


@given(st.text(), st.text(st.characters(exclude_characters="{<")))
def test_an_answer_is_found_behind_any_prose(word, prose):
    assert parse(f"{prose} {json.dumps({'word': word}).replace('<', ' ')} {prose}", Word).word == word.replace("<", " ")


@given(st.text('{}[]":, word<>/think'))
def test_parsing_raises_only_our_error(reply):
    try:
        assert isinstance(parse(reply, Word), Word)
    except ModelError as error:
        assert "reply" in str(error)


def test_a_server_without_schemas_is_asked_in_words(store):
    refusal = Reply("response_format is not supported", status=400)
    answers, _, requests = ask(store, lambda request: refusal if request.fields else FINAL)
    assert answers == [Word(word="final")]
    assert "maxLength" in json.dumps(requests[0].body["response_format"])


@pytest.mark.parametrize(
    "model",
    [
        test.TestModel(),
        test.TestModel(custom_output_text=FINAL),
        test.TestModel(custom_output_args={"word": "final"}),
        FunctionModel(lambda *_: ModelResponse([TextPart(FINAL if reflecting.get() else "")])),
    ],
)
def test_models_for_testing_work_inside_a_running_loop(store, model):
    async def main():
        return Client(model, store).ask([QUESTION], Usage())

    assert isinstance(asyncio.run(main())[0], Word)
    assert not reflecting.get()


def chat_model(llm, **options):
    return OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=llm.url, api_key="made-up", **options))


@pytest.mark.parametrize("wrap", [lambda model: model, InstrumentedModel, WrapperModel])
@pytest.mark.parametrize("in_thread", [False, True], ids=["agent's loop blocked", "agent's loop running"])
def test_a_model_shared_with_the_agent_keeps_working_for_both(store, wrap, in_thread):
    with MockLLM(lambda _: FINAL) as llm:
        model = wrap(chat_model(llm))
        usage = Usage()
        ask = partial(Client(model, store, timeout=10).ask, [QUESTION], usage)

        async def main():
            async with Agent(model) as agent:
                for _ in range(2):
                    assert (await agent.run("Hello")).output == FINAL
                    assert (await asyncio.to_thread(ask) if in_thread else ask()) == [Word(word="final")]

        asyncio.run(main())
    assert len(llm.requests) == 4
    assert usage.calls == 2 and usage.cost > 0


def test_a_draft_from_a_model_instance_is_not_used_and_the_model_is_unchanged(store):
    with MockLLM(lambda _: f"<think>{DRAFT}") as llm:
        model = chat_model(llm)
        before = dict(model.profile), model.client
        (answer,) = Client(model, store).ask([QUESTION], Usage())
    assert answer.kind == "reply"
    assert (model.profile, model.client) == before


def test_an_http_client_that_the_user_supplied_is_used(store):
    sent = []

    class Transport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            sent.append(request)
            return await super().handle_async_request(request)

    with MockLLM(lambda _: FINAL) as llm:
        client = Client(chat_model(llm, http_client=httpx2.AsyncClient(transport=Transport())), store)
        for _ in range(2):
            assert client.ask([QUESTION], Usage()) == [Word(word="final")]
    assert len(sent) == len(llm.requests) == 2


def test_another_providers_key_never_goes_to_the_url(store, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "for-openai-alone")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Key: for-openai-alone")
    assert "for-openai-alone" not in str(ask(store, lambda _: FINAL)[2][0].headers)
    monkeypatch.setenv("LESSONBOOK_LLM_KEY", "for-this-url")
    assert ask(store, lambda _: FINAL)[2][0].headers["authorization"] == "Bearer for-this-url"


def test_calls_run_at_once(store):
    together = threading.Barrier(4, timeout=20)
    answers, _, _ = ask(store, lambda _: {"word": str(together.wait())}, [QUESTION] * 4)
    assert {answer.word for answer in answers} == set("0123")


def test_an_outage_ends_the_batch(store):
    answers, _, requests = ask(store, lambda _: Reply(status=503), [QUESTION] * 50)
    assert {answer.kind for answer in answers} == {"unavailable"}
    assert len(requests) <= 12


def test_the_cap_is_reserved_before_each_call(store):
    answers, usage, requests = ask(store, lambda _: "no", [QUESTION] * 50, daily_tokens=1000)
    assert answers[-1].kind == "cap"
    assert 0 < sum(request.tokens for request in requests) == usage.prompt_tokens <= 1000


def test_stopping_is_prompt_and_leaves_no_thread(store):
    with MockLLM(lambda _: Reply(FINAL, delay=60)) as llm:
        began = time.monotonic()
        (answer,) = Client("mock", store, base_url=llm.url).ask([QUESTION], Usage(), stop=llm.called)
        assert answer.kind == "stopped"
        assert time.monotonic() - began < 30
        assert "lessonbook-llm" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("is_stopped", [True, False], ids=["stopped", "timed out"])
def test_fault_13_a_reply_that_is_not_waited_for_counts_in_full(store, is_stopped):
    with MockLLM(lambda _: Reply(FINAL, delay=60)) as llm:
        client, usage = Client("mock", store, base_url=llm.url, timeout=60 if is_stopped else 1), Usage()
        client.ask([QUESTION], usage, stop=llm.called if is_stopped else None)
    assert usage.calls and llm.requests
    assert client.daily_tokens - client.tokens_left() == usage.calls * (QUESTION.tokens + llm.requests[0].max_tokens)


def test_a_model_that_aborts_does_not_leave_its_caller_waiting(store):
    class Abort(BaseException):
        pass

    async def leave(*_):
        raise Abort("No answer.")

    stop = threading.Event()
    timeout = threading.Timer(20, stop.set)
    timeout.start()
    try:
        with pytest.raises(Abort, match="No answer"):
            Client(FunctionModel(leave), store).ask([QUESTION], Usage(), stop)
    finally:
        timeout.cancel()


@pytest.mark.parametrize("name", ["gpt-4o", "llama3:8b"])
def test_an_unknown_model_is_a_failure_that_says_how_to_name_one(store, name):
    (answer,) = Client(name, store).ask([QUESTION], Usage())
    assert f"Unknown model: {name}. Name it as provider:name" in answer.message


def test_a_missing_key_is_named_without_advice_to_use_a_stand_in(store, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    (answer,) = Client("openai:gpt-4o", store).ask([QUESTION], Usage())
    assert "OPENAI_API_KEY" in answer.message and "Agent(" not in answer.message


@pytest.mark.parametrize("options", [{"base_url": "localhost:1"}, {"daily_tokens": -1}, {"context_tokens": 100}])
def test_wrong_options_are_refused(store, options):
    with pytest.raises(UsageError):
        Client("mock", store, **options)


def test_making_a_client_imports_nothing_heavy():
    code = "import sys, lessonbook.llm as llm; llm.Client('a:b', None); sys.exit('pydantic_ai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
