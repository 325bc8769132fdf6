"""The tables. Each one that holds users' data has a `scope` column, by which a scope is erased."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
)

metadata = MetaData()

# SQLite numbers rows by itself only for a column spelled INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")


def scope_key() -> Column[str]:
    return Column("scope", Text, primary_key=True)


def run_key() -> Column[int]:
    """Returns a column that ties a row to a run, so that deleting the run deletes the row."""
    return Column("seq", Serial, ForeignKey("runs.seq", ondelete="CASCADE"), primary_key=True, autoincrement=False)


def usage_columns() -> list[Column[float]]:
    """Returns the columns for what a run used after a lesson became eligible. Null stands for unknown."""
    return [Column(name, Double) for name in ("tool_calls", "used_tokens", "cost", "seconds")]


book_format = Table("lessonbook_format", metadata, Column("version", Integer, nullable=False))

scopes = Table(
    "scopes",
    metadata,
    scope_key(),
    Column("epoch", Text, nullable=False),  # Changes when lessons are erased, which a revision cannot express.
    Column("revision", BigInteger, nullable=False),  # Counts writes of lessons.
    Column("change", BigInteger, nullable=False),  # Counts new runs and new outcomes.
)

runs = Table(
    "runs",
    metadata,
    Column("seq", Serial, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("change", BigInteger, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("task", Text, nullable=False),  # Its beginning, for lists.
    Column("timestamp", Double, nullable=False),
    Column("steps", Integer, nullable=False),
    Column("errors", Integer, nullable=False),
    Column("success", Boolean),
    Column("judged", Boolean, nullable=False),
    Column("feedback", LargeBinary),  # The fields that have been revised since the body was written.
    Column("user_key", Text),  # A hash of its `user`, which outlasts trimming.
    Column("parts", Integer),  # How many rows of `parts` it has.
    Index("runs_by_user", "scope", "user_key"),
    Index("runs_by_id", "scope", "id", unique=True),
    Index("runs_by_change", "scope", "change"),
    Index("runs_in_order", "scope", "seq"),
    sqlite_autoincrement=True,
)

bodies = Table("bodies", metadata, run_key(), Column("body", LargeBinary, nullable=False))

# What the later turns of a conversation added to its run. Its first turn is in `bodies`.
parts = Table(
    "parts",
    metadata,
    run_key(),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("key", Text, nullable=False),  # Tells a part that is sent twice.
    Column("timestamp", Double),
    Column("instructions", Text, nullable=False),  # A digest of the latest ones, which are stored only if they change.
    Column("body", LargeBinary, nullable=False),
    Index("parts_by_key", "seq", "key", unique=True),
)

# What Lessonbook has put into a conversation. A row is written before its text is sent, and so before there is a run.
additions = Table(
    "additions",
    metadata,
    scope_key(),
    Column("conversation", Text, primary_key=True),
    Column("place", Text, primary_key=True),
    Column("number", Integer, nullable=False),
    Column("timestamp", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# The replies that a later request may continue, each known by a few digests.
reply_marks = Table(
    "reply_marks",
    metadata,
    scope_key(),
    Column("reply", Text, primary_key=True),
    Column("mark", Text, primary_key=True),
    Column("conversation", Text, nullable=False),
    Column("timestamp", Double, nullable=False),
    Column("continued", Boolean, nullable=False),
    Index("replies_by_mark", "scope", "mark", "continued", "timestamp"),
    Index("replies_by_conversation", "scope", "conversation"),
)

# The words that a run is found by. Only `store/search.py` fills it, and it can be made again.
run_words = Table(
    "run_words",
    metadata,
    run_key(),
    Column("scope", Text, nullable=False),
    Column("change", BigInteger, nullable=False),
    Column("words", Text, nullable=False),
    Index("words_by_change", "scope", "change"),
    info={"vector": "array_to_tsvector(string_to_array(words, ' '))"},
)


@event.listens_for(run_words, "after_create")
def _create_text_index(table: Table, conn: Connection, **_: object) -> None:
    add = "INSERT INTO run_words_fts(rowid, words) VALUES (new.seq, new.words);"
    remove = "INSERT INTO run_words_fts(run_words_fts, rowid, words) VALUES ('delete', old.seq, old.words);"
    in_sqlite = [
        "CREATE VIRTUAL TABLE run_words_fts USING fts5"
        "(words, content=run_words, content_rowid=seq, tokenize=ascii, detail=none, columnsize=0)",
        f"CREATE TRIGGER words_added AFTER INSERT ON run_words BEGIN {add} END",
        f"CREATE TRIGGER words_removed AFTER DELETE ON run_words BEGIN {remove} END",
        f"CREATE TRIGGER words_changed AFTER UPDATE ON run_words BEGIN {remove} {add} END",
    ]
    in_postgresql = [f"CREATE INDEX run_words_text ON run_words USING gin ({table.info['vector']})"]
    for statement in in_sqlite if conn.dialect.name == "sqlite" else in_postgresql:
        conn.exec_driver_sql(statement)


# Despite its stored name, this holds digests of counted runs. OpenTelemetry's traces are in `live_traces`.
run_digests = Table(
    "traces",
    metadata,
    run_key(),
    Column("scope", Text, nullable=False),
    Column("recent_in", Text),  # The run's group, while the run is one of its latest.
    Column("trace", LargeBinary, nullable=False),
    Index("traces_by_group", "scope", "recent_in"),
)

# The kinds of failure that each counted run had, each as the digest of its key.
run_failures = Table(
    "run_failures",
    metadata,
    run_key(),
    Column("kind", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Index("runs_by_failure", "scope", "kind", "seq"),
)

lessons = Table(
    "lessons",
    metadata,
    scope_key(),
    Column("id", Text, primary_key=True),
    Column("status", Text, nullable=False),
    Column("origin", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("wording", Integer, nullable=False),  # The version at which its current text and trial began.
    Column("created", BigInteger, nullable=False),  # The scope's revision when it was added.
    Column("revision", BigInteger, nullable=False),
    Column("point", LargeBinary, nullable=False),
    Index("lessons_by_revision", "scope", "revision"),
)

versions = Table(
    "versions",
    metadata,
    scope_key(),
    Column("lesson", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("timestamp", Double, nullable=False),
    Column("change", LargeBinary, nullable=False),
    Index("versions_by_time", "scope", "timestamp"),
)

evidence = Table(
    "evidence",
    metadata,
    run_key(),
    Column("lesson", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("group_key", Text, nullable=False),
    Index("evidence_by_lesson", "scope", "lesson", "group_key"),
)

vectors = Table(
    "vectors",
    metadata,
    scope_key(),
    Column("embedder", Text, primary_key=True),
    Column("lesson", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("vector", LargeBinary, nullable=False),
)

reflections = Table(
    "reflections",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("id", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("timestamp", Double, nullable=False),
    Column("score", Double, nullable=False),
    Column("learnings", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("result", Text),
    Column("on_book", Boolean),  # Whether it is on the scope's runs, and not on a caller's subject.
    Index("reflections_by_id", "scope", "id", unique=True),
    Index("reflections_in_order", "scope", "number"),
)

states = Table(
    "states",
    metadata,
    scope_key(),
    Column("name", Text, primary_key=True),
    Column("value", LargeBinary, nullable=False),
)

leases = Table(
    "leases",
    metadata,
    scope_key(),
    Column("owner", Text, nullable=False),
    Column("until", Double, nullable=False),
)

backlog_entries = Table(
    "cases",
    metadata,
    run_key(),
    Column("scope", Text, nullable=False),
    Column("change", BigInteger, nullable=False),
    Column("group_key", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("notes", Integer, nullable=False),
    Column("waiting", Boolean, nullable=False),
    Column("read_at", Double),
    Column("attempts", Integer, nullable=False),
    Index("cases_by_change", "scope", "change"),
    Index("cases_by_kind", "scope", "kind", "group_key"),
    Index("cases_waiting", "scope", "waiting", "kind"),
)

# A row for each run that is cited, so that a remark goes when the last of them is forgotten.
remarks = Table(
    "remarks",
    metadata,
    run_key(),
    Column("id", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("topic", Text, primary_key=True),
    Column("lesson", Text, nullable=False),  # Erasing the lesson erases the remark.
    Column("remark", Text, nullable=False),
    Index("remarks_by_topic", "scope", "topic"),
)

trials = Table(
    "trials",
    metadata,
    scope_key(),
    Column("lesson", Text, primary_key=True),
    Column("wording", Integer, nullable=False),
    Column("chance", Double, nullable=False),
    Column("applied", BigInteger, nullable=False),
    Column("succeeded", BigInteger, nullable=False),
    Column("effectiveness", Double, nullable=False),
    Column("state", LargeBinary, nullable=False),
)

prompts = Table(
    "prompts",
    metadata,
    run_key(),
    Column("scope", Text, nullable=False, index=True),
    Column("tokens", Integer, nullable=False),
    Column("saw_none", Boolean),  # Of the lessons that were drawn for it. Null if it is no part of the comparison.
    Column("none_chance", Double),
    Column("is_first", Boolean),
    Column("grade", Double),
    *usage_columns(),
)

exposures = Table(
    "exposures",
    metadata,
    run_key(),
    Column("lesson", Text, primary_key=True),
    Column("scope", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("version", Integer, nullable=False),
    Column("probability", Double, nullable=False),
    Column("shown", Boolean, nullable=False),
    Column("wording", Integer),
    Column("unit", Text),
    Column("round", Integer, nullable=False),
    Column("success", Boolean),
    Column("counted", Boolean, nullable=False),
    Column("expected_success", Double, nullable=False),
    Column("avoided", Boolean),
    Column("expected_avoided", Double, nullable=False),
    Column("tick", BigInteger),
    Column("average", Double),
    Column("moment", Text, nullable=False, server_default="prompt"),
    Column("errors", Integer, nullable=False, server_default="0"),
    Column("blank", Double, nullable=False, server_default="0"),
    Column("propensity", Double, nullable=False, server_default="1"),
    Column("is_first", Boolean),
    Column("grade", Double),
    Column("expected_unfailed", Double, nullable=False, server_default="0.5"),
    Column("expected_passed", Double, nullable=False, server_default="0.5"),
    *usage_columns(),
    Index("exposures_by_unit", "scope", "lesson", "unit", "wording", "counted"),
)

# The scores that decide their run's outcome, since none was reported.
scores = Table(
    "scores",
    metadata,
    run_key(),
    Column("scope", Text, nullable=False),
    Column("score", Double, nullable=False),
    Column("top", Double, nullable=False),  # Of the scale on which it was last read, or 0 if it has not been.
    Index("scores_in_order", "scope", "score"),
    Index("scores_by_scale", "scope", "top"),
)

live_traces = Table(
    "live_traces",
    metadata,
    scope_key(),
    Column("trace", Text, primary_key=True),
    Column("seq", Serial, ForeignKey("runs.seq", ondelete="CASCADE"), index=True),
    Column("opening", Text),  # A digest of the task, if the trace is a single request to a model.
    Column("rooted", Boolean, nullable=False),  # Whether its root span has arrived.
    Column("told", Boolean, nullable=False),  # Whether all of its spans so far have been converted to a run.
    Column("heard", Double, nullable=False),  # When its last span arrived.
    Index("live_traces_by_age", "told", "heard"),
    Index("live_traces_by_opening", "scope", "opening", "heard"),
)

spans = Table(
    "spans",
    metadata,
    scope_key(),
    Column("trace", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    ForeignKeyConstraint(["scope", "trace"], [live_traces.c.scope, live_traces.c.trace], ondelete="CASCADE"),
)

# It has no scope: it holds no user's data, and erasing a scope must not reset the daily cap.
spend = Table(
    "spend",
    metadata,
    Column("day", Text, primary_key=True),
    Column("tokens", BigInteger, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("limited_to", Text),  # Not named `scope`, since erasing a scope leaves its tokens valid.
    Column("created", Double, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("token", Text, nullable=False),
    Column("until", Double, nullable=False),
)
