"""The state that the processes of one server share, in shared memory.

Admission, draining and the watch for hangs all read it here. Each field says who writes it.
Times are on the monotonic clock, which is the same in every process.
"""

import fcntl
import hashlib
import mmap
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delayed_fusion.arrays import Float64s
from delayed_fusion.errors import DelayedFusionError, ServerError, UnavailableError
from delayed_fusion.repository.deployment import MAX_INSTANCES, MAX_STREAMS
from delayed_fusion.wire import QUIET_SECONDS, Work, pack_error, unpack_error

Table = NDArray[Any]
# Longer than any live step, and than our client ever waits. After it, a stream reserves nothing.
_LIVE_QUIET_SECONDS = 4
# A chunk that has not come from the frontend to the search by then was cancelled on the way.
_TRANSIT_SECONDS = 3


class Health(IntEnum):
    READY, DRAINING, HUNG = range(3)


_SERVER = np.dtype(
    [
        ("health", "i8"),  # By `serve`.
        ("key", "S32"),  # By a frontend. It proves that a call comes from one of our models.
        ("next_slot", "i8"),  # By the frontend that holds the lock.
        ("calibrated", "i8"),  # By one of the searches, as is the next.
        ("encoder_cost", "f8"),  # Seconds for each second of a window, when it is kept busy.
    ]
)
_SEARCH = np.dtype(  # Each by its own instance.
    [
        ("live_lag", "f8"),  # The time that live chunks take, as a share of their step.
        ("file_wait", "f8"),  # Seconds for which the oldest window has waited for the encoder.
    ]
)
_SLOT = np.dtype(
    [
        ("ticket", "i8"),  # By its frontend, as are the next three. It names the stream.
        ("heard_at", "f8"),
        ("live_demand", "f8"),  # Seconds of windows for each second of audio, or 0 for a file.
        ("chunks_cut", "i8"),
        ("chunks_taken", "i8"),  # By the search, as is the next.
        ("worked_at", "f8"),
        ("closed", "i8"),  # The ticket, from whoever ends the stream, who also writes its error.
    ]
)
_ERROR = np.dtype("S512")  # For each slot.
# Sequence ids that no new stream may take, by their hash. By any frontend.
_BAR, _BARS = np.dtype([("id", "u8"), ("until", "f8")]), 2**16
_METER = np.dtype(  # Each by its own process.
    [("since", "f8"), ("moved_at", "f8"), ("busy_seconds", "f8"), ("batches", "i8"), ("rows", "i8")]
)


class Board:
    """The board of the `tritonserver` with this process id. Whoever opens it first creates it."""

    def __init__(self, server_pid: int) -> None:
        started = Path(f"/proc/{server_pid}/stat").read_text().rpartition(")")[2].split()[19]
        self.folder = Path(f"/dev/shm/delayed_fusion_board_{server_pid}_{started}")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if self.folder.lstat().st_uid != os.geteuid():
            raise ServerError(f"{self.folder} belongs to another user")
        self.server = _map(self.folder / "server", _SERVER, 1)[0]
        self.searches = _map(self.folder / "searches", _SEARCH, MAX_INSTANCES)
        self.slots = _map(self.folder / "slots", _SLOT, MAX_STREAMS)
        self.errors = _map(self.folder / "errors", _ERROR, MAX_STREAMS)
        self._bars = _map(self.folder / "bars", _BAR, _BARS)
        self._meters: dict[str, Any] = {}

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def claim(self, job: str) -> bool:
        """True for only the first process that asks."""
        try:
            (self.folder / job).touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out the other processes that ask."""
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def bar(self, sequence_id: object, seconds: float) -> None:
        hashed = self._hash(sequence_id)
        if seconds or self._bars["id"][hashed % _BARS] == np.uint64(hashed):
            self._bars[hashed % _BARS] = hashed, time.monotonic() + seconds

    def is_barred(self, sequence_id: object) -> bool:
        hashed = self._hash(sequence_id)
        barred, until = self._bars[hashed % _BARS].item()
        return bool(barred == hashed and until > time.monotonic())

    def quiet_seconds(self, count: int = MAX_STREAMS) -> Float64s:
        """For the first `count` slots: how long each stream has been idle, or NaN if it is free."""
        slots = self.slots[:count]
        quiet = time.monotonic() - np.maximum(slots["heard_at"], slots["worked_at"])
        return np.where(slots["closed"] == slots["ticket"], np.nan, quiet)

    def active(self) -> NDArray[np.bool_]:
        """Which slots hold a stream that has lately sent something, or has work in hand."""
        in_transit = self.slots["chunks_cut"] > self.slots["chunks_taken"]
        return self.quiet_seconds() < np.where(in_transit, _TRANSIT_SECONDS, QUIET_SECONDS)

    def live_demands(self, count: int = MAX_STREAMS) -> Float64s:
        """The demand of each live stream that is still sending."""
        demands = self.slots["live_demand"][:count]
        sending: Float64s = demands[
            (demands > 0) & (self.quiet_seconds(count) < _LIVE_QUIET_SECONDS)
        ]
        return sending

    def live_load(self, count: int = MAX_STREAMS) -> float:
        """The share of the encoder's time that live streams need."""
        return float(self.live_demands(count).sum() * self.server["encoder_cost"])

    def meter(self, name: str, queues: bool = False) -> "Meter":
        """A new meter for this process. Several processes may use one name.

        If the work `queues` behind other work of that name, it is not stuck while any of that ends.
        """
        return Meter(_map(self.folder / f"meter.{name}.{os.getpid()}", _METER, 1)[0], queues)

    def work(self) -> dict[str, Work]:
        """The totals of the meters, by name."""
        totals: dict[str, Float64s] = {}
        for name, row in self._read_meters():
            totals[name] = totals.get(name, 0) + np.array(row.item()[2:])
        return {name: Work(busy, int(n), int(rows)) for name, (busy, n, rows) in totals.items()}

    def longest_wait(self) -> tuple[float, str]:
        """The longest time for which any unfinished work has made no progress, and its name."""
        meters = [
            (name, float(m["since"]), float(m["moved_at"])) for name, m in self._read_meters()
        ]
        moved_at = {name: moved for name, _, moved in sorted(meters, key=lambda meter: meter[2])}
        stuck = ((max(since, moved_at[name]), name) for name, since, _ in meters if since)
        since, name = min(stuck, default=(np.inf, ""))
        return max(0.0, time.monotonic() - since), name

    def _hash(self, sequence_id: object) -> int:
        """Keyed, so that no client can choose ids that take another's place in a table."""
        key, text = bytes(self.server["key"]), repr(sequence_id).encode()
        return int.from_bytes(hashlib.blake2b(text, digest_size=8, key=key).digest())

    def _read_meters(self) -> Iterator[tuple[str, Any]]:
        for path in self.folder.glob("meter.*"):
            if path.name not in self._meters:
                self._meters[path.name] = _map(path, _METER, 1)[0]
            yield path.name.split(".")[1], self._meters[path.name]


@dataclass(frozen=True)
class Slot:
    """One stream's place on the board. Its random `ticket` tells it from the place's next user."""

    board: Board
    index: int
    ticket: int

    @classmethod
    def take(cls, board: Board, index: int, live_demand: float) -> "Slot":
        ticket = secrets.randbits(62) + 1
        board.slots[index] = ticket, time.monotonic(), live_demand, 0, 0, 0.0, 0
        board.errors[index] = b""
        return cls(board, index, ticket)

    @property
    def is_open(self) -> bool:
        ticket, *_, closed = self.board.slots.item(self.index)
        return bool(ticket == self.ticket != closed)

    @property
    def is_reused(self) -> bool:
        return bool(self.board.slots["ticket"][self.index] != self.ticket)

    @property
    def error(self) -> DelayedFusionError:
        """Why a stream that is no longer open takes no more chunks."""
        message = "" if self.is_reused else self.board.errors[self.index].decode(errors="ignore")
        return unpack_error(message) or UnavailableError("the server has dropped this stream")

    def write(self, **fields: object) -> None:
        if self.is_open:
            for name, value in fields.items():
                self.board.slots[name][self.index] = value

    def close(self, error: DelayedFusionError | None = None) -> None:
        """From now on the stream holds nothing that others need."""
        if error and self.is_open:
            self.board.errors[self.index] = pack_error(error).encode()
        self.write(closed=self.ticket)


class Meter:
    """Counts a model's work, and shows since when its oldest unfinished piece has been running."""

    def __init__(self, row: Any, queues: bool) -> None:
        self._row, self._queues = row, queues
        self._lock = threading.Lock()
        self._starts: list[float] = []
        self._counted_until = 0.0

    @contextmanager
    def working(self, rows: int = 0) -> Iterator[None]:
        """Threads may overlap. `rows` above 0 count as one batch."""
        with self._lock:
            self._starts.append(started := time.monotonic())
            self._row["since"] = self._starts[0]
        try:
            yield
        finally:
            with self._lock:
                now = time.monotonic()
                self._row["busy_seconds"] += now - max(self._starts[0], self._counted_until)
                self._row["batches"] += rows > 0
                self._row["rows"] += rows
                self._row["moved_at"] = now if self._queues else 0.0
                self._counted_until = now
                self._starts.remove(started)
                self._row["since"] = self._starts[0] if self._starts else 0.0


def _map(path: Path, dtype: np.dtype[Any], rows: int) -> Table:
    """A table in a file, which starts as zeros."""
    with path.open("a+b") as file:
        file.truncate(rows * dtype.itemsize)
        return np.ndarray(rows, dtype, mmap.mmap(file.fileno(), 0))
