"""A key's ledger on disk: append-only entries, their Merkle tree and signed checkpoints.

The SQLite file uses a rollback journal, so between writes it is one file that can be copied. The
latest checkpoint is also kept beside the key and in a mirror. Comparing the file with those two
shows when it has been replaced, or restored from an old backup.
"""

import contextlib
import hashlib
import hmac
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger import tree
from orchestrator.ledger.entries import FIRST_IN, Ended, kind_name, names_of
from orchestrator.protocol.attempt import Attempt, Checkpoint, Entry
from orchestrator.protocol.encoding import Document, Format, labelled
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.signatures import public_key_text
from orchestrator.storage import stored
from orchestrator.storage.files import write_new_file
from orchestrator.storage.keys import ledger_path, read_private_key, witness_path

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
        root=tree.EMPTY_ROOT.hex(),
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


class Ledger(contextlib.AbstractContextManager["Ledger"]):
    """Found by its key's path. `unlock` gives the private key, which only signing needs.

    `is_behind` opens a ledger that has lost entries, so that `recovery` can put them back.
    """

    def __init__(
        self,
        key_path: Path,
        unlock: Callable[[], Ed25519PrivateKey] | None = None,
        clock: Callable[[], float] = time.time,
        is_behind: bool = False,
    ) -> None:
        self.path, self._witness = ledger_path(key_path), witness_path(key_path)
        self._unlock = unlock or (lambda: read_private_key(key_path, None))
        self._clock, self._is_behind = clock, is_behind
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
            self._database.close()
            raise

    def __exit__(self, *_: object) -> None:
        self._database.close()

    @cached_property
    def key(self) -> Ed25519PrivateKey:
        key = self._unlock()
        self.require_keeper(public_key_text(key.public_key()))
        return key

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
        self, kind: type[_Entry], name: str = "", *, last: int = -1, after: int = -1
    ) -> list[_Entry]:
        """The entries of a kind with that name, in order: all, the `last` few, or those `after`."""
        rows = self._query(
            "SELECT entry FROM names JOIN entries USING (position) "
            "WHERE kind = ? AND name = ? AND position > ? ORDER BY position DESC LIMIT ?",
            *(kind_name(kind), name, after, last),
        )
        return [kind.decode(entry) for (entry,) in reversed(rows)]

    def latest(self, kind: type[_Entry], name: str = "") -> _Entry | None:
        return next(iter(self.find(kind, name, last=1)), None)

    def latest_of_each(self, kind: type[_Entry], prefix: str) -> list[_Entry]:
        return [each for name in self.names(kind, prefix) for each in self.find(kind, name, last=1)]

    def position_of_latest(self, kind: type[Entry], name: str) -> int:
        query = "SELECT max(position) FROM names WHERE kind = ? AND name = ?"
        return int(self._value(query, kind_name(kind), name))

    def attempt(self, plan_digest: str) -> Attempt | None:
        return self.latest(Attempt, plan_digest)

    def require_attempt(self, plan_digest: str, advice: str) -> Attempt:
        if attempt := self.attempt(plan_digest):
            return attempt
        problem = f"{self.path} has no attempt under plan {plan_digest[:16]}"
        raise Refused("unknown_attempt", problem, advice)

    def outcome(self, plan_digest: str) -> Outcome | None:
        ended = self.latest(Ended, plan_digest)
        return ended.outcome if ended else None

    def names(self, kind: type[Entry], prefix: str) -> Iterator[str]:
        """The names that start so, each found with one step through the index."""
        query = "SELECT min(name) FROM names WHERE kind = ? AND name > ?"
        name = prefix
        while (name := self._value(query, kind_name(kind), name)) and name.startswith(prefix):
            yield name

    def is_named(self, entry: Entry, position: int, more_names: Iterable[str]) -> bool:
        query = "SELECT 1 FROM names WHERE kind = ? AND name = ? AND position = ?"
        kind, names = kind_name(type(entry)), {*self._names_of(entry, position), *more_names}
        return all(self._query(query, kind, name, position) for name in names)

    def rows(self, size: int, first: int = 0) -> Iterator[tuple[list[str], bytes]]:
        """The topics and the bytes of each entry from `first` up to `size`."""
        query = "SELECT topics, entry FROM entries WHERE position >= ? AND position < ?"
        for start in range(first, size, _ROWS_AT_ONCE):
            for topics, entry in self._query(query, start, min(size, start + _ROWS_AT_ONCE)):
                yield topics.split(), entry

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """No writer can change what is read inside."""
        return self._transaction("BEGIN")

    # Writing.

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """One writer at a time. All that it appends is on disk and signed for, or none of it."""
        key = self.key  # Before the lock, since it may have to ask for a passphrase.
        self.require_writable()
        with self._transaction("BEGIN IMMEDIATE"):
            self._require_whole()
            yield
            if (size := self._size) > self.checkpoint.size:
                # An earlier release may not know the new entries, so it must refuse the file.
                self._query(f"PRAGMA user_version = {Format.LEDGER.version}")
                signed = self.sign_checkpoint(key, size).encode()
                self._query("INSERT INTO checkpoints VALUES (?, ?)", size, signed)
        self.witness()

    def witness(self) -> None:
        """Updates the checkpoint beside the key, and the mirror."""
        # Under the lock again, so that a slow writer cannot put back an older checkpoint.
        with self._transaction("BEGIN IMMEDIATE"):
            if self._witnessed() != (latest := self.checkpoint):
                stored.save(self._witness, _Witness(checkpoint=latest))
            self.mirror.follow(self)

    def continues(self, seen: Checkpoint) -> bool:
        is_ours = seen.ledger == self.checkpoint.ledger
        return is_ours and tree.starts_with(self.node, self._size, seen)

    def histories_left(self) -> list[Checkpoint]:
        """The checkpoints beside the key and in the mirror that this does not continue."""
        both = (self._witnessed(), self.mirror.checkpoint)
        return [seen for seen in both if seen and not self.continues(seen)]

    def append(self, entry: Entry, more_names: Iterable[str] = ()) -> None:
        assert self._database.in_transaction
        position, kind = self._size, kind_name(type(entry))
        topics = " ".join(entry.topics)
        self._query("INSERT INTO entries VALUES (?, ?, ?)", position, topics, entry.encode())
        for node in tree.new_nodes(self.node, position, entry.leaf):
            self._query("INSERT INTO nodes VALUES (?, ?, ?)", *node)
        for name in {*self._names_of(entry, position), *more_names}:
            self._query("INSERT INTO names VALUES (?, ?, ?)", kind, name, position)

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

    def _names_of(self, entry: Entry, position: int) -> list[str]:
        names = ["", *names_of(entry)]
        if isinstance(entry, Attempt):
            earlier = "SELECT 1 FROM names WHERE kind = ? AND name = ? AND position < ?"
            if not self._query(earlier, entry.kind, entry.terms.plan_digest, position):
                names.append(FIRST_IN + entry.series)
        return names

    @property
    def _size(self) -> int:
        return int(self._value("SELECT coalesce(max(position) + 1, 0) FROM entries"))

    def _witnessed(self) -> Checkpoint | None:
        advice = "Run `blindeval ledger verify` with your receipts once it is moved away."
        witness = stored.load_or_refuse(self._witness, _Witness, "ledger_damaged", advice, Refused)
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


class Mirror:
    """A second, private copy of a ledger's entries, in the user's state folder.

    A backup of the key's files leaves it out, so it has the entries that such a backup lacks.
    An account with no usable state folder has no mirror, and can still use its ledger.
    """

    def __init__(self, keeper: str) -> None:
        home = os.path.expanduser("~/.local/state")
        places = filter(os.path.isabs, (os.environ.get("XDG_STATE_HOME", ""), home))
        name = f"{hashlib.sha256(keeper.encode()).hexdigest()[:32]}.mirror"
        self.path = next((Path(place, "blindeval", name) for place in places), None)

    @property
    def checkpoint(self) -> Checkpoint | None:
        if not (self.path and os.access(self.path, os.R_OK)):
            return None
        with self._opened() as database:
            return _latest(database)

    def entries(self, start: int, end: int) -> Iterator[bytes]:
        query = "SELECT entry FROM entries WHERE position >= ? AND position < ? ORDER BY position"
        with self._opened() as database:
            yield from (entry for (entry,) in database.execute(query, [start, end]))

    def follow(self, ledger: Ledger) -> None:
        """Called once the ledger has committed, so a failure here must not undo its step."""
        if self.path is None:
            return
        latest = ledger.checkpoint
        with contextlib.suppress(OSError, Refused):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
            with self._opened() as database:
                database.execute("BEGIN IMMEDIATE")
                if (seen := _latest(database)) is None:
                    database.execute("CREATE TABLE entries (position INTEGER PRIMARY KEY, entry)")
                    database.execute("CREATE TABLE latest (checkpoint)")
                    database.execute("INSERT INTO latest VALUES (NULL)")
                elif seen == latest or not ledger.continues(seen):
                    return
                start = seen.size if seen else 0
                rows = enumerate((entry for _, entry in ledger.rows(latest.size, start)), start)
                database.executemany("INSERT INTO entries VALUES (?, ?)", rows)
                database.execute("UPDATE latest SET checkpoint = ?", [latest.encode()])
                database.execute(f"PRAGMA user_version = {Format.LEDGER.version}")
                database.execute("COMMIT")

    def set_aside(self) -> None:
        """It may be the only copy of the history that the ledger has left."""
        if self.path:
            self.path.rename(self.path.with_suffix(f".forked-{secrets.token_hex(4)}"))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(
                sqlite3.connect(str(self.path), timeout=_BUSY_SECONDS, isolation_level=None)
            ) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                Format.LEDGER.refuse_newer({"version": version}, self.path)
                yield database
        except sqlite3.Error as error:
            problem = f"the ledger's mirror {self.path} cannot be used: {error}"
            advice = "Fix that, or move it away. The ledger's next entry writes a new one."
            raise Refused("ledger_damaged", problem, advice) from None


def _latest(database: sqlite3.Connection) -> Checkpoint | None:
    if database.execute("PRAGMA user_version").fetchone() == (0,):
        return None
    return Checkpoint.decode(database.execute("SELECT checkpoint FROM latest").fetchone()[0])
