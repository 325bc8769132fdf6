"""Who may use a server: its tokens and its browser sessions. Both are kept only as hashes."""

import hashlib
import secrets
import time
from typing import Literal

import sqlalchemy as sa

from lessonbook.errors import NotFoundError, UsageError
from lessonbook.records import Moment, Record
from lessonbook.store.database import Database
from lessonbook.store.schema import sessions, tokens

Role = Literal["admin", "agent"]
TOKEN_CACHE_S = 0.25
"""Seconds for which a server may cache a token that it has looked up."""

_PRINCIPALS = sa.select(tokens.c.name, tokens.c.role, tokens.c.limited_to, tokens.c.created)
_BY_HASH = _PRINCIPALS.where(tokens.c.hash == sa.bindparam("hash"))


class Principal(Record):
    """The holder of a token: its role, and the scope it is limited to. Its name goes into lessons' history."""

    name: str
    role: Role
    limited_to: str | None = None
    created: Moment | None = None


def new_secret() -> str:
    return f"lb_{secrets.token_urlsafe(32)}"


def hashed(secret: str) -> str:
    """A fast hash is enough, since the secrets are random and 256 bits long."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class TokenStore:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, name: str, role: Role, limited_to: str | None = None) -> str:
        """Creates a token and returns its secret, which cannot be looked up again."""
        if not name.strip() or not name.isprintable():
            raise UsageError("A token's name must be printable text, such as the name of a person or an agent.")
        secret = new_secret()
        row = {"hash": hashed(secret), "name": name, "role": role, "limited_to": limited_to, "created": time.time()}
        with self._db.write("") as conn:
            if conn.execute(_PRINCIPALS.where(tokens.c.name == name)).first():
                raise UsageError(f"There is a token named {name!r} already. Revoke it, or choose another name.")
            conn.execute(tokens.insert(), row)
        return secret

    def all(self) -> list[Principal]:
        with self._db.read() as conn:
            return [Principal(**row) for row in conn.execute(_PRINCIPALS.order_by(tokens.c.name)).mappings()]

    def find(self, hash: str) -> Principal | None:
        with self._db.read() as conn:
            rows = conn.execute(_BY_HASH, {"hash": hash}).mappings().all()
        return Principal(**rows[0]) if rows else None

    def revoke(self, name: str) -> None:
        """Deletes a token, and waits until every server's cache of it has expired."""
        with self._db.write("") as conn:
            if not conn.execute(tokens.delete().where(tokens.c.name == name)).rowcount:
                raise NotFoundError(f"There is no token named {name!r}. `lessonbook token list` shows the names.")
        time.sleep(TOKEN_CACHE_S)

    def open_session(self, hash: str, token: str, seconds: float) -> None:
        with self._db.write("") as conn:
            conn.execute(sessions.delete().where(sessions.c.until < time.time()))
            conn.execute(sessions.insert(), {"hash": hash, "token": token, "until": time.time() + seconds})

    def session(self, hash: str) -> str | None:
        """Returns the hash of the token that an unexpired session was opened with, or None."""
        query = sa.select(sessions.c.token).where(sessions.c.hash == hash, sessions.c.until > time.time())
        with self._db.read() as conn:
            token: str | None = conn.scalar(query)
        return token

    def close_session(self, hash: str) -> None:
        with self._db.write("") as conn:
            conn.execute(sessions.delete().where(sessions.c.hash == hash))
