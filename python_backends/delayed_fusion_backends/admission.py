"""Decides who gets a place on the server, so that those who have one are served in time."""

import time

import numpy as np

from delayed_fusion.errors import BusyError, ExpiredError, FullError
from delayed_fusion.repository.deployment import Deployment
from delayed_fusion.wire import QUIET_SECONDS
from delayed_fusion_backends.board import Board, Health, Slot

# Live streams may reserve this share of the encoder. The rest is for bursts, and for files.
MAX_LIVE_LOAD = 0.75
# No live stream is admitted while a live chunk typically takes this share of its step.
MAX_LIVE_LAG = 0.75
# No file is admitted while a window has waited this long. A client's deadline is longer.
MAX_FILE_WAIT_SECONDS = 60
# If live chunks take longer than their step for this long, the streams are falling behind.
SHED_AFTER_SECONDS = 3
GAVE_WAY = "this stream was idle, and gave way to a new one"


class Admission:
    def __init__(self, board: Board, limits: Deployment) -> None:
        self._board = board
        self._limits = limits
        self._kept_up_at = time.monotonic()

    @property
    def live_lag(self) -> float:
        return float(self._board.searches["live_lag"].max())

    @property
    def live_load(self) -> float:
        return self._board.live_load(self._limits.max_streams)

    def admit(self, live_demand: float) -> Slot:
        """A slot for a new stream, or a `BusyError`. A file has no `live_demand`."""
        if (health := self._board.server["health"]) == Health.DRAINING:
            raise BusyError("the server is draining, and takes no new streams")
        if health == Health.HUNG:
            raise BusyError("a model on the server has hung, so it takes no new streams")
        if not live_demand and self._board.searches["file_wait"].max() > MAX_FILE_WAIT_SECONDS:
            raise BusyError(f"the server is over {MAX_FILE_WAIT_SECONDS} s behind on files")
        with self._board.locked():  # Against the other frontends.
            if live_demand:
                self._check_live_load(live_demand)
            return Slot.take(self._board, self._free_slot(), live_demand)

    def expire(self) -> None:
        """Close the streams that have been idle past the limit."""
        limit = self._limits.max_idle_seconds
        error = ExpiredError(f"this stream was idle past the limit of {limit:g} s")
        with self._board.locked():  # Or a slot that is being taken could show its last user's time.
            idle = np.flatnonzero(self._board.quiet_seconds(self._limits.max_streams) > limit)
            for index in idle.tolist():
                self._close(index, error)

    def streams_to_shed(self, own: int) -> int:
        """How many of a frontend's `own` live streams must go. Ask a few times a second.

        Admission cannot foresee a machine that slows down, or silent callers who all speak.
        """
        now = time.monotonic()
        if self.live_lag <= 1:
            self._kept_up_at = now
        if now - self._kept_up_at < SHED_AFTER_SECONDS:
            return 0
        self._kept_up_at = now
        return min(max(0, self._live_streams() - 1), 1 + own // 10)

    def _live_streams(self) -> int:
        return len(self._board.live_demands(self._limits.max_streams))

    def _check_live_load(self, demand: float) -> None:
        """The lag shows an overload only once it has begun, so a burst is judged by its cost."""
        load = self.live_load + demand * self._board.server["encoder_cost"]
        if (load > MAX_LIVE_LOAD or self.live_lag > MAX_LIVE_LAG) and self._live_streams():
            raise BusyError("the server has as many live streams as it can keep up with")

    def _free_slot(self) -> int:
        """Slots are used in rotation, so that a closed stream's error stays there to be read."""
        limit, server = self._limits.max_streams, self._board.server
        slots = self._board.slots[:limit]
        if len(free := np.flatnonzero(slots["closed"] == slots["ticket"])):
            index = int(free[np.searchsorted(free, server["next_slot"]) % len(free)])
            server["next_slot"] = index + 1
            return index
        quiet = self._board.quiet_seconds(limit)
        if quiet[index := int(quiet.argmax())] < QUIET_SECONDS:
            raise FullError(f"the server is at its limit of {limit} streams")
        self._close(index, ExpiredError(GAVE_WAY))
        return index

    def _close(self, index: int, error: ExpiredError) -> None:
        Slot(self._board, index, int(self._board.slots["ticket"][index])).close(error)
