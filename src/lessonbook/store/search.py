"""Finds runs by their words, with SQLite's FTS5 or PostgreSQL's text search.

Both are given the same words, so that they agree in every script. Recording does not wait for the index: a search first
adds the runs that have changed since the last one.
"""

from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from lessonbook.errors import StoreError
from lessonbook.records import Experience, as_text, digest
from lessonbook.store.database import Database, per_run
from lessonbook.store.runs import PAGE_SIZE, RunStore
from lessonbook.store.schema import run_words
from lessonbook.text.words import all_words, stem

MAX_CHARS = 200_000
"""How much of a run's messages and errors is searched."""
MAX_QUERY_WORDS = 30
_MAX_WORD_CHARS = 40
_WRITE_TIMEOUT_S = 5.0
_FAILED = "§failed"
"""No word has this sign, so terms that begin with it can stand for a run's scope, id and outcome."""
_FTS = sa.table("run_words_fts", sa.column("rowid"), sa.column("run_words_fts"))
_CURSOR = sa.select(sa.func.max(run_words.c.change)).where(run_words.c.scope == sa.bindparam("scope"))


class _Search(NamedTuple):
    """A run matches if it has each of `required`, and either an id that begins with `id` or all of `words`."""

    required: list[str]
    id: str
    words: list[str]

    def spelled(self, term: str, prefix: str, both: str, either: str) -> str:
        choices = [prefix.format(self.id), *[f"({both.join(map(term.format, self.words))})"] * bool(self.words)]
        return both.join([*map(term.format, self.required), f"({either.join(choices)})"])

    def matches(self, terms: set[str]) -> bool:
        has_words = bool(self.words) and terms.issuperset(self.words)
        return terms.issuperset(self.required) and (has_words or any(one.startswith(self.id) for one in terms))


class RunSearch:
    def __init__(self, database: Database, runs: RunStore) -> None:
        self._db, self._runs = database, runs
        self._save = per_run(database.upsert(run_words))

    def find(self, scope: str, text: str, *, failed: bool, limit: int, offset: int) -> tuple[list[int], int]:
        """Returns the numbers of a page of matching runs, newest first, and how many match in all."""
        search = _Search(
            [_scope_term(scope), *[_FAILED] * failed], _id_term(text.strip()), _words(text)[:MAX_QUERY_WORDS]
        )
        try:
            self.catch_up(scope)
        except StoreError:  # The book is read-only, or locked.
            runs = self._runs.changed_since(scope, 0)
            found = sorted((one.seq for one in runs if search.matches(_terms(scope, one.run))), reverse=True)
            return found[offset : offset + limit], len(found)
        with self._db.read() as conn:
            if conn.dialect.name == "sqlite":
                seq, has = (
                    _FTS.c.rowid,
                    _FTS.c.run_words_fts.op("MATCH")(search.spelled('"{}"', '"{}"*', " AND ", " OR ")),
                )
            else:
                query = sa.text("CAST(:query AS tsquery)").bindparams(
                    query=search.spelled("'{}'", "'{}':*", " & ", " | ")
                )
                seq, has = run_words.c.seq, sa.literal_column(run_words.info["vector"]).op("@@")(query)
            matching = sa.select(seq).where(has)
            page = conn.scalars(matching.order_by(seq.desc()).limit(limit).offset(offset)).all()
            return list(page), conn.scalar(matching.with_only_columns(sa.func.count(seq))) or 0

    def catch_up(self, scope: str) -> None:
        """Indexes the runs that are new or have changed. They are read in the write, so none is forgotten between."""
        while self._runs.has_changed_since(scope, self._cursor(scope)):
            with self._db.write(scope, _WRITE_TIMEOUT_S) as conn:
                rows = [
                    {"seq": one.seq, "scope": scope, "change": one.change, "words": " ".join(_terms(scope, one.run))}
                    for one in islice(self._runs.changed_since(scope, self._cursor(scope)), PAGE_SIZE)
                ]
                self._db.run(conn, self._save, *rows)

    def scrub(self) -> None:
        """FTS5 keeps the words of a deleted row until its index is merged."""
        with self._db.write("") as conn:
            if conn.dialect.name == "sqlite":
                conn.exec_driver_sql("INSERT INTO run_words_fts(run_words_fts) VALUES ('optimize')")

    def _cursor(self, scope: str) -> int:
        return self._db.value(_CURSOR, scope=scope) or 0


def _terms(scope: str, run: Experience) -> set[str]:
    errors = (step.error for step in run.steps)
    texts = [run.task, run.error, *errors, *(turn.text for turn in run.turns), as_text(run.output), *run.notes]
    words = set(_words(" ".join(set(" ".join(filter(None, texts))[:MAX_CHARS].split()))))
    # Scripts without spaces come as pairs of characters, and a query may be a single one.
    words.update([character for word in words if len(word) == 2 and not word.isascii() for character in word])
    return words | {_scope_term(scope), _id_term(run.id), *[_FAILED] * (run.success is False)}


def _words(text: str) -> list[str]:
    return [stem(word[:_MAX_WORD_CHARS]) for word in all_words(text.casefold())]


def _scope_term(scope: str) -> str:
    return f"§scope{digest(scope)}"


def _id_term(id: str) -> str:
    return f"§id{id[:200].encode(errors='replace').hex()}"
