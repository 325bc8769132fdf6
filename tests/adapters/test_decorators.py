import asyncio
import gc
import inspect
import subprocess
import sys
import typing

import anthropic
import pytest

from lessonbook import UsageError, current_run
from lessonbook.adapters import current_prompt, labelled, learns, recorded
from lessonbook.adapters.openai import with_lessons
from tests.servers import until


@recorded
def refund(order: int, *, reason: str = "none") -> str:
    """Refunds an order."""
    if order < 0:
        raise ValueError("no such order")
    return "refunded"


def plain(task):
    return f"{refund(7)} {bool(current_prompt())}"


async def coroutine(task):
    return plain(task)


def generator(task):
    yield f"{refund(7)} "
    yield str(bool(current_prompt()))


async def async_generator(task):
    for piece in generator(task):
        await asyncio.sleep(0)
        yield piece


class Callable:
    async def __call__(self, task):
        return plain(task)


def settle(value):
    async def gather():
        return "".join([piece async for piece in value])

    if inspect.isasyncgen(value) or inspect.iscoroutine(value):
        return asyncio.run(gather() if inspect.isasyncgen(value) else value)
    return "".join(value)


KINDS = [plain, coroutine, generator, async_generator]


@pytest.mark.parametrize("function", [*KINDS, Callable(), lambda task: coroutine(task), lambda task: generator(task)])
def test_a_function_of_any_kind_becomes_a_run(book, teach, function):
    teach()
    assert settle(learns(book)(function)("Refund order 7")) == "refunded True"
    [run] = book.experiences()
    assert (run.task, run.output, run.steps[0].arguments) == ("Refund order 7", "refunded True", {"order": 7})
    assert current_run() is None


@pytest.mark.parametrize("function", KINDS)
def test_the_kind_and_the_signature_survive(book, function):
    for wrapper in (learns(book)(function), recorded(function)):
        assert inspect.signature(wrapper) == inspect.signature(function)
        for test in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
            assert test(wrapper) == test(function)
    assert (refund.__name__, refund.__doc__) == ("refund", "Refunds an order.")
    assert typing.get_type_hints(refund) == {"order": int, "reason": str, "return": str}


@pytest.mark.parametrize("function", KINDS)
def test_a_tool_of_any_kind_becomes_one_step(book, function):
    with book.run("Refund") as run:
        settle(recorded(function)("x"))
    assert [(step.tool, step.arguments, step.result) for step in run.steps] == [
        (function.__name__, {"task": "x"}, "refunded False")
    ]


def test_a_method_with_labels_from_its_arguments(book):
    class Desk:
        @learns(book, task="question", scope=lambda self, tenant, question: tenant, id=lambda *_, **__: 12)
        def answer(self, tenant, question):
            return refund(-1, reason="late")

    with pytest.raises(ValueError, match="no such order"), labelled() as label:
        Desk().answer("acme", question="Refund it")
    run = book.experience(label.id, scope="acme")
    assert (run.id, run.task, run.success) == ("12", "Refund it", False)
    assert (run.steps[0].arguments, run.steps[0].error) == (
        {"order": -1, "reason": "late"},
        "ValueError: no such order",
    )


def test_interleaved_generators_keep_their_own_runs(book):
    @learns(book)
    def count(task):
        try:
            while True:
                refund((yield task))
        except KeyError:
            return "stopped"

    first, second = count("one"), count("two")
    assert (next(first), next(second), current_run()) == ("one", "two", None)
    first.send(1), second.send(2), first.send(3)
    with pytest.raises(StopIteration, match="stopped"):
        first.throw(KeyError())
    second.close()
    stored = [(run.output, run.success, [step.arguments["order"] for step in run.steps]) for run in book.experiences()]
    assert stored == [("stopped", None, [1, 3]), ("twotwo", None, [2])]


def test_a_cancelled_run_is_kept_and_is_no_failure(book):
    @learns(book)
    async def slow(task):
        refund(1)
        asyncio.current_task().cancel()
        await asyncio.sleep(5)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(slow("Wait"))
    assert [(run.success, len(run.steps)) for run in book.experiences()] == [(None, 1)]


def test_a_decorated_agent_inside_a_tool_does_not_take_the_id(book):
    helper = recorded(learns(book)(plain))
    with labelled(id="T-1", scope="a") as label:
        learns(book)(lambda task: helper("inner"))("outer")
    assert (label.id, book.experience("T-1", scope="a").task) == ("T-1", "outer")
    assert not [run for run in book.experiences(scope="a") if run.task == "inner" and "T-1" in run.id]


def test_misuse_is_named(book):
    with pytest.raises(UsageError, match="needs a Lessonbook"):
        learns(plain)
    with pytest.raises(UsageError, match="names no parameter"):
        learns(book, task="question")(plain)
    with pytest.raises(UsageError, match="scope"), labelled(scope=None):
        pass
    with pytest.raises(UsageError, match="no label named tenant"), labelled(tenant="a"):
        pass


def test_no_framework_is_imported_and_a_missing_extra_is_named():
    program = """
import importlib, sys
sys.modules.update(dict.fromkeys(["openai", "anthropic", "pydantic_ai", "langchain", "agents"]))
from lessonbook import MissingExtraError
from lessonbook.adapters import labelled, learns, recorded
for name in ("openai", "anthropic", "pydantic_ai", "langchain", "openai_agents"):
    try:
        importlib.import_module(f"lessonbook.adapters.{name}")
    except MissingExtraError as error:
        assert f'pip install ".[{name.replace("_", "-")}]"' in str(error)
    else:
        sys.exit(name)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_returned_stream_of_an_sdk_gives_its_text(book, client, model):
    model.script = lambda request: "Hello there."
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    ask = learns(book)(lambda task, create, **more: create(**body, **more))

    async def read():
        return [event async for event in await ask("async", client(is_async=True).chat.completions.create)]

    list(ask("plain", client().chat.completions.create))
    list(ask("wrapped", with_lessons(client(), book).chat.completions.create))
    list(ask("anthropic", client(anthropic).messages.create, max_tokens=9))
    list(learns(book)(lambda task: client().responses.create(model="m", input=task, stream=True))("responses"))
    asyncio.run(read())
    with ask("closed early", client().chat.completions.create) as stream:
        next(stream), next(stream)
    ask("dropped", client().chat.completions.create)
    gc.collect()
    until(lambda: len(book.runs()) == 7)
    assert [run.output for run in book.experiences()] == ["Hello there."] * 5 + ["Hello ", None]
