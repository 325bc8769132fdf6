"""Asks the model questions concurrently, with retries, cancellation and a daily token cap."""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from lessonbook import forks
from lessonbook.errors import ModelError, UsageError
from lessonbook.llm.questions import Failure, Question, Quirks, Usage, parse
from lessonbook.store import Store
from lessonbook.store.spend import SpendStore, today
from lessonbook.text.redaction import Redactor
from lessonbook.text.words import count_tokens

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation
    from pydantic_ai.models import Model

    from lessonbook.llm.connection import ModelConnection, Reply

DEFAULT_DAILY_TOKENS = 500_000
MIN_CONTEXT_TOKENS = 4000
UNKNOWN_CONTEXT_TOKENS = 8000
"""What a model is taken to have if its context window is neither given nor known."""
MAX_THINKING_TOKENS = 4000
"""Extra output tokens for a model that reasons before it answers."""
MAX_REPLY_TOKENS = 12_000
MAX_WAIT_S = 60.0
"""If a provider asks for a longer pause, the work is left for a later reflection."""
MAX_CONCURRENT_REQUESTS = 4
"""The maximum number of concurrent requests."""
MAX_ATTEMPTS = 2
RETRY_DELAY_S = 0.5
"""Seconds to wait before retrying after a provider error."""
MAX_CONSECUTIVE_FAILURES = 3
"""After this many questions in a row find the provider unavailable, the rest of the batch fails without a request."""
_TEMPLATE_TOKENS = 100
_START_UP_S = 10.0
_POLL_INTERVAL_S = 0.05

reflecting: ContextVar[bool] = ContextVar("lessonbook_reflecting", default=False)
"""True during Lessonbook's own model calls, so that adapters do not record them as runs of the agent."""


class Client:
    """A blocking client for one model. Tokens are counted in the store, so all processes share the daily cap."""

    def __init__(
        self,
        model: str | Model,
        store: Store,
        *,
        daily_tokens: int = DEFAULT_DAILY_TOKENS,
        base_url: str | None = None,
        context_tokens: int | None = None,
        timeout: float = 600.0,
    ) -> None:
        if not (model.strip() if isinstance(model, str) else hasattr(model, "request")):
            raise UsageError('llm must be a name such as "anthropic:claude-haiku-4-5", or a pydantic-ai Model.')
        if base_url is not None and not (isinstance(model, str) and base_url.startswith(("http://", "https://"))):
            raise UsageError("llm_url must begin with http:// or https://, and llm must name a model on that server.")
        if daily_tokens < 0:
            raise UsageError(f"daily_tokens must be 0 or more, not {daily_tokens}.")
        if context_tokens is not None and context_tokens < MIN_CONTEXT_TOKENS:
            raise UsageError(f"llm_context must be at least {MIN_CONTEXT_TOKENS} tokens, not {context_tokens}.")
        self.model = model
        self.name = model if isinstance(model, str) else model.model_name
        self.base_url = base_url
        self.daily_tokens = daily_tokens
        self._given_window = context_tokens
        self.timeout = timeout
        self.spend = SpendStore(store)
        self._has_asked = False
        self.ready_at = 0.0
        """The time before which the provider asked not to be called."""
        self.quirks = Quirks()

    @cached_property
    def window(self) -> int:
        """The tokens that a prompt and its reply must fit in."""
        if self._given_window or self.base_url:
            return self._given_window or UNKNOWN_CONTEXT_TOKENS
        if isinstance(self.model, str):
            listed = _listed_price(self.model, 0, 0)
            return (listed and listed.model.context_window) or UNKNOWN_CONTEXT_TOKENS
        return self.model.context_window or UNKNOWN_CONTEXT_TOKENS

    @property
    def context_tokens(self) -> int:
        """What is left of the window once the model has thought. No one call takes much of the daily cap."""
        usable = min(
            self.window - MAX_THINKING_TOKENS * self.quirks.thinks, max(self.daily_tokens // 4, UNKNOWN_CONTEXT_TOKENS)
        )
        return max(usable, MIN_CONTEXT_TOKENS)

    def wait_until(self, moment: float) -> None:
        self.ready_at = max(self.ready_at, moment)

    def max_output_tokens(self, question: Question[Any], *, thinks: bool) -> int:
        """The limit for a reply and its reasoning. A model behind a URL may think, and gets what room there is."""
        if thinks or self.quirks.thinks:
            return question.reply_tokens + MAX_THINKING_TOKENS
        spare = self.window - question.tokens - question.reply_tokens if self.base_url else 0
        return question.reply_tokens + max(
            0, min(spare - _TEMPLATE_TOKENS, MAX_THINKING_TOKENS, self.tokens_left() // 16)
        )

    def tokens_left(self) -> int:
        return max(0, self.daily_tokens - self.spend.on(today()))

    def estimate(self, questions: Sequence[Question[Any]], usage: Usage) -> None:
        """Add the estimated cost of the questions to `usage`, assuming that each reply uses half of its token limit."""
        for question in questions:
            tokens = question.tokens, question.reply_tokens // 2
            usage.add(*tokens, self.price(*tokens))

    def price(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        """Return the list price in US dollars, or None if it is unknown, as it always is with `base_url`."""
        if self.base_url:
            return None
        name = self.model if isinstance(self.model, str) else self.model.model_id
        listed = _listed_price(name, prompt_tokens, completion_tokens)
        return float(listed.total_price) if listed else None

    def ask[Output: BaseModel](
        self, questions: Sequence[Question[Output]], usage: Usage, stop: threading.Event | None = None
    ) -> list[Output | Failure]:
        """Return an answer or a `Failure` for each question, and add tokens and errors to `usage`.

        Setting `stop` cancels the requests that have not finished.
        """
        stop = stop or threading.Event()
        batch = _Batch(self, questions, usage)
        if questions and not stop.is_set():
            # Use a new thread, because the caller's thread may already be running an event loop.
            thread = threading.Thread(target=batch.run, name="lessonbook-llm", daemon=True)
            thread.start()
            try:
                # The first request imports the provider's modules, and a fork must not come in between.
                started_by = time.monotonic() + _START_UP_S * (not self._has_asked)
                self._has_asked = True
                while thread.is_alive() and not stop.is_set():
                    with forks.allowed() if time.monotonic() >= started_by else nullcontext():
                        thread.join(_POLL_INTERVAL_S)
            finally:
                batch.cancelled.set()
                thread.join(1.0)  # Only a model that blocks its event loop takes longer.
            if batch.error:
                raise batch.error
        answers = list(batch.answers)
        for answer in answers:
            if isinstance(answer, Failure):
                usage.add_error(answer.message)
        return answers


def _listed_price(model: str, prompt_tokens: int, completion_tokens: int) -> PriceCalculation | None:
    import genai_prices

    provider, _, name = model.partition(":")
    tokens = genai_prices.Usage(input_tokens=prompt_tokens, output_tokens=completion_tokens)
    try:
        return genai_prices.calc_price(tokens, name, provider_id=provider)
    except LookupError:
        return None


class _Batch:
    """The work of one `Client.ask` call, which runs on its own thread and event loop."""

    def __init__(self, client: Client, questions: Sequence[Question[Any]], usage: Usage) -> None:
        self._client = client
        self._questions = questions
        self._usage = usage
        self._pending = iter(range(len(questions)))
        self._consecutive_failures: list[Failure] = []
        self._refusal: Failure | None = None
        self._calls_under_way = 0
        self._call_ended = asyncio.Event()
        self.answers: list[Any] = [Failure("stopped", "Stopped before the model had answered.")] * len(questions)
        self.cancelled = threading.Event()
        self.error: BaseException | None = None

    def run(self) -> None:
        reflecting.set(True)
        try:
            asyncio.run(self._run())
        except BaseException as error:  # noqa: BLE001 - It is raised again in the caller's thread.
            self.error = error

    async def _run(self) -> None:
        from lessonbook.llm.connection import ModelConnection

        client = self._client
        try:
            connection = ModelConnection(client.model, client.base_url, client.timeout, client.quirks)
        except ModelError as error:
            self.answers = [self._failure("unavailable", error)] * len(self._questions)
            return
        async with connection:
            workers = {asyncio.create_task(self._work(connection)) for _ in range(MAX_CONCURRENT_REQUESTS)}
            running = workers
            while running and not self.cancelled.is_set():
                _, running = await asyncio.wait(running, timeout=_POLL_INTERVAL_S)
            for worker in running:
                worker.cancel()
            await asyncio.wait(workers)
        for worker in workers - running:
            worker.result()

    async def _work(self, connection: ModelConnection) -> None:
        for index in self._pending:
            if self._refusal or len(self._consecutive_failures) >= MAX_CONSECUTIVE_FAILURES:
                self.answers[index] = self._refusal or self._consecutive_failures[-1]
                continue
            answer = self.answers[index] = await self._answer(connection, self._questions[index])
            is_down = isinstance(answer, Failure) and answer.kind == "unavailable"
            self._consecutive_failures = [*self._consecutive_failures, answer] if is_down else []

    async def _answer(self, connection: ModelConnection, question: Question[Any]) -> Any:
        from lessonbook.llm.connection import ProviderError

        for attempt in range(MAX_ATTEMPTS):
            if (wait := self._client.ready_at - time.time()) > MAX_WAIT_S:
                return self._failure("refused", ModelError(f"its provider asks to wait for {wait / 60:.0f} minutes"))
            await asyncio.sleep(max(0, wait))
            try:
                reply = await self._call(connection, question, is_retry=attempt > 0)
                if isinstance(reply, Failure):
                    return reply
                if reply.truncated:
                    question = replace(question, reply_tokens=min(4 * question.reply_tokens, MAX_REPLY_TOKENS))
                    raise ModelError("its reply was cut off at the token limit")
                return parse(reply.text, question.output_type)
            except ProviderError as error:
                self._client.wait_until(time.time() + (error.retry_after or 0))
                if error.out_of_credit:
                    self._refusal = self._failure("refused", error)
                    return self._refusal
                failure = self._failure("reply" if error.rejected else "unavailable", error)
                if not error.rejected and not error.retry_after and attempt + 1 < MAX_ATTEMPTS:
                    await asyncio.sleep(RETRY_DELAY_S)
            except ModelError as error:
                failure = self._failure("reply", error)
                reminder = f"An earlier answer could not be used: {error}. Reply with the JSON object alone."
                question = replace(question, prompt=f"{question.prompt}\n\n{reminder}")
        return failure

    async def _call(self, connection: ModelConnection, question: Question[Any], is_retry: bool) -> Reply | Failure:
        from lessonbook.llm.connection import ProviderError

        client, day = self._client, today()
        prompt_tokens, cost = question.tokens, None
        completion_tokens = client.max_output_tokens(question, thinks=connection.thinks)
        reserved = prompt_tokens + completion_tokens
        if not await self._reserve(day, reserved):
            return Failure(
                "cap",
                f"Another call would exceed the daily cap of {client.daily_tokens:,} tokens. "
                "The work resumes the next day (UTC), or when you raise daily_tokens.",
            )
        try:
            reply = await connection.request(question, completion_tokens, is_retry)
            prompt_tokens = reply.prompt_tokens or prompt_tokens
            completion_tokens = reply.completion_tokens or count_tokens(reply.text)
            cost = client.price(prompt_tokens, completion_tokens) if reply.cost is None else reply.cost
            return reply
        except ProviderError as error:
            completion_tokens = completion_tokens if error.timed_out else 0
            raise
        finally:
            # Replace the reservation with the actual usage. A failed call is charged for its prompt, so that the cap
            # also stops a model that keeps failing. A cancelled or timed-out call is charged in full, because the
            # provider may still generate the reply.
            self._usage.add(prompt_tokens, completion_tokens, cost)
            client.spend.add(day, prompt_tokens + completion_tokens - reserved)
            self._calls_under_way -= 1
            self._call_ended.set()

    async def _reserve(self, day: str, tokens: int) -> bool:
        """Near the cap, wait for the calls under way, which give back what they have not used."""
        while not self._client.spend.add(day, tokens, cap=self._client.daily_tokens):
            if not self._calls_under_way:
                return False
            self._call_ended.clear()
            await self._call_ended.wait()
        self._calls_under_way += 1
        return True

    def _failure(self, kind: Any, error: ModelError) -> Failure:
        cause = " ".join(Redactor().text(str(error)).split())[:400].rstrip(".")
        return Failure(kind, f"The model {self._client.name} failed: {cause}.")
