"""The SQLite file: append-only entries, their Merkle tree and signed checkpoints.

It uses a rollback journal, so between writes the ledger is one file that can be copied. The latest
checkpoint is also kept beside it and in its mirror, which is how a replaced or restored ledger is
noticed.
"""

import contextlib
import hmac
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger import tree
from orchestrator.ledger.entries import kind_name, names_of
from orchestrator.ledger.mirror import Mirror
from orchestrator.protocol.attempt import Checkpoint, Entry
from orchestrator.protocol.encoding import Document, labelled
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.merkle import EMPTY_ROOT
from orchestrator.protocol.signing import public_key_text
from orchestrator.storage import stored
from orchestrator.storage.files import write_new_file
from orchestrator.storage.keys import ledger_path, witness_path

_BUSY_SECONDS = 60
_ROWS_AT_ONCE = 1000  # A reader holds up writers for one batch at most.
_RESTORE = "Put back the latest copy of the ledger."
CATCH_UP = "Put back its latest copy, or run `blindeval ledger catch-up --key KEY`."

_TABLES = {
    "secret": "(value BLOB NOT NULL)",
    "entries": "(position INTEGER PRIMARY KEY, topics TEXT NOT NULL, entry BLOB NOT NULL)",
    "nodes": "(level, start, hash NOT NULL, PRIMARY KEY (level, start)) WITHOUT ROWID",
    "names": "(kind, name, position, PRIMARY KEY (kind, name, position)) WITHOUT ROWID",
    "checkpoints": "(size INTEGER PRIMARY KEY, checkpoint BLOB NOT NULL)",
}

_Entry = TypeVar("_Entry", bound=Entry)


class _Witness(Document):
    version: Annotated[int, Format.KEY_RECORD] = Format.KEY_RECORD.version
    checkpoint: Checkpoint


def create_ledger(key_path: Path, key: Ed25519PrivateKey) -> Path:
    """Start a key's ledger. Nothing else does, so a lost one is never quietly begun again."""
    path = ledger_path(key_path)
    keeper = public_key_text(key.public_key())
    if not path.exists() and (witness_path(key_path).exists() or Mirror(keeper).checkpoint):
        raise Refused("ledger_missing", f"this key has had a ledger, and {path} is gone", _RESTORE)
    first = Checkpoint(
        ledger=secrets.token_hex(32),
        keeper=keeper,
        size=0,
        root=EMPTY_ROOT.hex(),
        clock=int(time.time()),
    ).signed(key)
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.execute(f"PRAGMA user_version = {Format.LEDGER.version}")
        for table, columns in _TABLES.items():
            database.execute(f"CREATE TABLE {table} {columns}")
            for change in ("UPDATE", "DELETE"):
                database.execute(
                    f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
                )
        database.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
        database.execute("INSERT INTO checkpoints VALUES (0, ?)", [first.encode()])
        write_new_file(path, database.serialize(), private=True)
    return path


class Store:
    def __init__(
        self, key_path: Path, clock: Callable[[], float] = time.time, *, is_behind: bool = False
    ) -> None:
        """`is_behind` opens a ledger that has lost entries, for `recovery` alone."""
        self._is_behind = is_behind
        self.path, self._witness, self._clock = ledger_path(key_path), witness_path(key_path), clock
        if not self.path.is_file():
            raise Refused(
                "ledger_missing",
                f"the key's ledger {self.path} is not there",
                "Keep it beside the key. For a key that has never approved anything, "
                "`blindeval ledger init` starts one.",
            )
        with self._named_errors():
            address = f"{self.path.as_uri()}?mode=rw"
            self._database = sqlite3.connect(
                address, timeout=_BUSY_SECONDS, isolation_level=None, uri=True
            )
        try:
            version = self._value("PRAGMA user_version")
            Format.LEDGER.refuse_newer({"version": version}, self.path)
            self._query("PRAGMA synchronous = EXTRA")
            self._secret: bytes = self._value("SELECT value FROM secret")
            self.mirror = Mirror(self.checkpoint.keeper)
            with self.reading():
                self._require_whole()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def now(self) -> int:
        return int(self._clock())

    def pseudonym(self, label: str, *parts: str) -> str:
        """Stable in this ledger, and meaningless to anyone who lacks its secret."""
        message = labelled(label, *(part.encode() for part in parts))
        return hmac.digest(self._secret, message, "sha256").hex()

    # Reading.

    @property
    def checkpoint(self) -> Checkpoint:
        latest = "SELECT checkpoint FROM checkpoints ORDER BY size DESC LIMIT 1"
        return Checkpoint.decode(self._value(latest))

    def node(self, level: int, offset: int) -> bytes:
        query = "SELECT hash FROM nodes WHERE level = ? AND start = ?"
        found: bytes = self._value(query, level, offset)
        return found

    def find(
        self, kind: type[_Entry], name: str = "", *, last: int = -1
    ) -> list[tuple[int, _Entry]]:
        """The entries of a kind with that name, or the `last` few, in order and with positions."""
        rows = self._query(
            "SELECT position, entry FROM names JOIN entries USING (position) "
            "WHERE kind = ? AND name = ? ORDER BY position DESC LIMIT ?",
            *(kind_name(kind), name, last),
        )
        return [(position, kind.decode(entry)) for position, entry in reversed(rows)]

    def latest(self, kind: type[_Entry], name: str = "") -> _Entry | None:
        return next((entry for _, entry in self.find(kind, name, last=1)), None)

    def names(self, kind: type[Entry], prefix: str) -> Iterator[str]:
        """The names that start so, each found with one step through the index."""
        query = "SELECT min(name) FROM names WHERE kind = ? AND name > ?"
        name = prefix
        while (name := self._value(query, kind_name(kind), name)) and name.startswith(prefix):
            yield name

    def is_named(self, entry: Entry, position: int, more_names: Iterable[str]) -> bool:
        query = "SELECT 1 FROM names WHERE kind = ? AND name = ? AND position = ?"
        kind, names = kind_name(type(entry)), ["", *names_of(entry), *more_names]
        return all(self._query(query, kind, name, position) for name in names)

    def rows(self, size: int, first: int = 0) -> Iterator[tuple[list[str], bytes]]:
        """The topics and the bytes of each entry from `first` up to `size`."""
        query = "SELECT topics, entry FROM entries WHERE position >= ? AND position < ?"
        for start in range(first, size, _ROWS_AT_ONCE):
            for topics, entry in self._query(query, start, min(size, start + _ROWS_AT_ONCE)):
                yield topics.split(), entry

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """No writer can change what is read inside."""
        with self._transaction("BEGIN"):
            yield

    # Writing.

    @contextlib.contextmanager
    def writing(self, key: Ed25519PrivateKey) -> Iterator[None]:
        """One writer at a time. All that it appends is on disk and signed for, or none of it."""
        self.require_keeper(public_key_text(key.public_key()))
        self.require_writable()
        with self._transaction("BEGIN IMMEDIATE"):
            self._require_whole()
            yield
            if (size := self._size) > self.checkpoint.size:
                # An earlier release could not read the new entries, and must say so.
                self._query(f"PRAGMA user_version = {Format.LEDGER.version}")
                signed = self.sign_checkpoint(key, size).encode()
                self._query("INSERT INTO checkpoints VALUES (?, ?)", size, signed)
        self.witness()

    def witness(self) -> None:
        # Under the lock again, so that a slow writer cannot put back an older one.
        with self._transaction("BEGIN IMMEDIATE"):
            if self._witnessed() != (latest := self.checkpoint):
                stored.save(self._witness, _Witness(checkpoint=latest))
            self.mirror.follow(
                latest, self.continues, lambda first: (e for _, e in self.rows(latest.size, first))
            )

    def continues(self, seen: Checkpoint) -> bool:
        if seen.ledger != self.checkpoint.ledger or seen.size > self._size:
            return False
        root = tree.root(self.node, size := self._size)
        proof = tree.consistency_proof(self.node, seen.size, size)
        return tree.is_consistent(seen.size, bytes.fromhex(seen.root), size, root, proof)

    def histories_left(self) -> list[Checkpoint]:
        """The checkpoints beside the key and in the mirror that this does not continue."""
        both = (self._witnessed(), self.mirror.checkpoint)
        return [seen for seen in both if seen and not self.continues(seen)]

    def append(self, entry: Entry, more_names: Iterable[str] = ()) -> int:
        assert self._database.in_transaction
        position, kind = self._size, kind_name(type(entry))
        topics = " ".join(entry.topics)
        self._query("INSERT INTO entries VALUES (?, ?, ?)", position, topics, entry.encode())
        for node in tree.new_nodes(self.node, position, entry.leaf):
            self._query("INSERT INTO nodes VALUES (?, ?, ?)", *node)
        for name in {"", *names_of(entry), *more_names}:
            self._query("INSERT INTO names VALUES (?, ?, ?)", kind, name, position)
        return position

    def sign_checkpoint(self, key: Ed25519PrivateKey, size: int) -> Checkpoint:
        fields = {"size": size, "root": tree.root(self.node, size).hex(), "clock": self.now()}
        return self.checkpoint.model_copy(update=fields).signed(key)

    def require_keeper(self, public_key: str) -> None:
        if self.checkpoint.keeper != public_key:
            problem = f"{self.path} is the ledger of another key"
            raise BadInput("wrong_ledger", problem, "Keep each key with its own ledger.")

    def require_writable(self) -> None:
        if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            problem = f"cannot write {self.path}, where this key's attempts are counted"
            raise BadInput("key_folder_read_only", problem, "Keep the key in a writable folder.")

    def damaged(self, cause: str) -> Refused:
        return Refused("ledger_damaged", f"{self.path} is damaged: {cause}", _RESTORE)

    @property
    def _size(self) -> int:
        size: int = self._value("SELECT coalesce(max(position) + 1, 0) FROM entries")
        return size

    def _witnessed(self) -> Checkpoint | None:
        try:
            witness = stored.load(self._witness, _Witness)
        except stored.Damaged:
            advice = "Run `blindeval ledger verify` with your receipts once it is moved away."
            raise Refused("ledger_damaged", f"{self._witness} is damaged", advice) from None
        return witness.checkpoint if witness else None

    def _require_whole(self) -> None:
        """What takes O(log n) to check. `ledger verify` reads everything."""
        latest = self.checkpoint
        latest.verify()
        root = bytes.fromhex(latest.root)
        if (self._size, tree.root(self.node, latest.size)) != (latest.size, root):
            raise self.damaged("its entries are not those of its last checkpoint")
        for seen in () if self._is_behind else self.histories_left():
            if seen.ledger != latest.ledger:
                problem = f"{self.path} is not the ledger last used here"
                raise Refused("ledger_forked", problem, _RESTORE)
            if latest.size < seen.size:
                problem = f"{self.path} has {latest.size:,} entries, and has had {seen.size:,}"
                raise Refused("ledger_shortened", problem, CATCH_UP)
            problem = f"{self.path} does not continue the history last written here"
            raise Refused("ledger_forked", problem, CATCH_UP)

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        self._query(begin)
        try:
            yield
            self._query("COMMIT")
        finally:
            self._database.rollback()

    def _value(self, query: str, *values: object) -> Any:
        if not (rows := self._query(query, *values)):
            raise self.damaged("a row is missing")
        return rows[0][0]

    def _query(self, query: str, *values: object) -> list[Any]:
        with self._named_errors():
            return self._database.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_").partition("_")[0]
            if name in ("BUSY", "FULL", "IOERR", "CANTOPEN", "READONLY", "PERM"):
                advice = "Nothing is lost. Fix that and repeat the command."
                raise Refused("system_error", f"{self.path}: {error}", advice) from None
            raise self.damaged(str(error)) from None
