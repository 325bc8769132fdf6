"""Managed databases. What the agent is not told is the prerequisites: calls that must come first or supply an id."""

import re
import zlib

from benchmarks.learning.environments.base import Environment, Kind, ToolError

RESIZE = Kind(
    "resize",
    (
        "Resize the database {} to {} GB of memory.",
        "{} keeps running out of memory. Give it {} GB.",
        "Please scale {} to {} GB of RAM.",
        "Can you put {} on a {} GB instance?",
        "Change the memory of {} to {} GB.",
        "We need {1} GB of RAM on the database {0}.",
        "Bump {} up to {} GB, please.",
        "The database {} is the wrong size. It should have {} GB of memory.",
    ),
    (
        ("billing-db", 16),
        ("search-db", 32),
        ("metrics-db", 64),
        ("wiki-db", 12),
        ("auth-db", 24),
        ("events-db", 48),
        ("reports-db", 96),
        ("mail-db", 20),
    ),
    lambda database, size: [
        ("stop_database", {"database": database}),
        ("resize_database", {"database": database, "memory_gb": size}),
    ],
)
CLONE = Kind(
    "clone",
    (
        "Clone the database {} as {}.",
        "I need a copy of {} named {}.",
        "Please duplicate {} and call the new one {}.",
        "Set up {1} as a clone of {0}.",
        "Make a copy of the database {} under the name {}.",
        "Can you fork {} into a new database, {}?",
        "Create {1} with the same data as {0}.",
        "The testers want their own copy of {}. Name it {}.",
    ),
    (
        ("crm-db", "crm-test"),
        ("payroll-db", "payroll-dev"),
        ("forum-db", "forum-staging"),
        ("maps-db", "maps-demo"),
        ("tickets-db", "tickets-sandbox"),
        ("assets-db", "assets-trial"),
        ("survey-db", "survey-copy"),
        ("chat-db", "chat-qa"),
    ),
    lambda database, name: [
        ("create_snapshot", {"database": database}),
        ("clone_database", {"source": _snapshot_id(database), "name": name}),
    ],
)
UPGRADE = Kind(
    "upgrade",
    (
        "Upgrade the database {} to version {}.",
        "{} is on an old engine. Move it to version {}.",
        "Please bring {} up to Postgres {}.",
        "Can you get {} onto version {}?",
        "Update the engine of {} to version {}.",
        "We need Postgres {1} on the database {0}.",
        "Do the major version upgrade on {}, to {}.",
        "Security wants {} running version {}. Take care of it.",
    ),
    (
        ("ledger-db", 16),
        ("docs-db", 15),
        ("audit-db", 17),
        ("jobs-db", 14),
        ("media-db", 17),
        ("alerts-db", 16),
        ("quotes-db", 14),
        ("fleet-db", 15),
    ),
    lambda database, version: [
        ("create_snapshot", {"database": database}),
        ("stop_database", {"database": database}),
        ("upgrade_database", {"database": database, "version": version}),
    ],
)
CONNECTIONS = Kind(
    "connections",
    (
        "Set the connection limit of the database {} to {}.",
        "{} keeps running out of connections. Allow {}.",
        "Please cap {} at {} connections.",
        "Can you let {} accept up to {} connections?",
        "Change the maximum connections of {} to {}.",
        "We need a limit of {1} connections on the database {0}.",
        "Bump {} up to {} connections, please.",
        "The connection limit on {} is wrong. It should be {}.",
    ),
    (
        ("portal-db", 200),
        ("queue-db", 500),
        ("notes-db", 80),
        ("sensors-db", 350),
        ("photos-db", 150),
        ("routes-db", 400),
        ("scores-db", 600),
        ("calendar-db", 120),
    ),
    lambda database, limit: [("set_connection_limit", {"database": database, "limit": limit})],
)
KINDS = (RESIZE, CLONE, UPGRADE, CONNECTIONS)
DATABASES = frozenset(row[0] for kind in KINDS for row in kind.values)


class Databases(Environment):
    name = "databases"
    about = "You operate a managed Postgres service. Reply only with tool calls. After an error, try again."
    tools = (
        "stop_database",
        "create_snapshot",
        "resize_database",
        "clone_database",
        "upgrade_database",
        "set_connection_limit",
    )
    kinds = KINDS

    def __init__(self) -> None:
        super().__init__()
        self.stopped: set[str] = set()
        self.snapshots: dict[str, str] = {}
        """From a snapshot's id to its database."""

    def stop_database(self, database: str) -> dict[str, str]:
        """Stop a database."""
        self.stopped.add(database := _database(database))
        return {"database": database, "status": "stopped"}

    def create_snapshot(self, database: str) -> dict[str, str]:
        """Take a snapshot of a database."""
        database = _database(database)
        self.snapshots[_snapshot_id(database)] = database
        return {"snapshot_id": _snapshot_id(database), "status": "available"}

    def resize_database(self, database: str, memory_gb: int) -> str:
        """Change a database's memory."""
        database, size = _database(database), _integer(memory_gb, "memory_gb", 1, 512)
        if database not in self.stopped:
            raise ToolError(f"InvalidState: {database} is running. Stop the database before resizing it.")
        self.stopped.remove(database)
        self._record("resize", database, size)
        return "resized and restarted"

    def clone_database(self, source: str, name: str) -> str:
        """Create a copy of a database."""
        if _text(source) in DATABASES:
            raise ToolError("source must be a snapshot id, not a database name. Create a snapshot first.")
        if _text(source) not in self.snapshots:
            raise ToolError("SnapshotNotFound: source is not the id of an existing snapshot")
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", _text(name)) or _text(name) in DATABASES:
            raise ToolError("name is invalid or already in use")
        self._record("clone", self.snapshots[_text(source)], _text(name))
        return "clone created"

    def upgrade_database(self, database: str, version: int) -> str:
        """Upgrade a database's major version."""
        database, major = _database(database), _integer(version, "version", 14, 17)
        if database not in self.snapshots.values():
            raise ToolError(f"Pre-upgrade check failed: {database} has no recent snapshot. Take one and retry.")
        if database not in self.stopped:
            raise ToolError(f"Pre-upgrade check failed: {database} is running. Stop it and retry.")
        self.stopped.remove(database)
        self._record("upgrade", database, major)
        return "upgraded and restarted"

    def set_connection_limit(self, database: str, limit: int) -> str:
        """Set a database's maximum connections."""
        self._record("connections", _database(database), _integer(limit, "limit", 1, 5000))
        return "limit set"

    def _record(self, *effect: object) -> None:
        """A database that the run leaves stopped is an outage, and so part of its effect."""
        self.effects.append((*effect, frozenset(self.stopped)))


def _text(value: object) -> str:
    return value.strip().lower() if isinstance(value, str) else ""


def _integer(value: object, name: str, least: int, most: int) -> int:
    match = re.fullmatch(r"([0-9]{1,12})(\.0+)?", str(value).strip())
    if not match or not least <= int(match[1]) <= most:
        raise ToolError(f"{name} must be an integer from {least} to {most}")
    return int(match[1])


def _database(name: object) -> str:
    if _text(name) not in DATABASES:
        raise ToolError("DatabaseNotFound: no database has that name")
    return _text(name)


def _snapshot_id(database: str) -> str:
    return f"snap-{zlib.crc32(database.encode()) % 9000 + 1000}"
