"""Two frontends' admissions on one board."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from delayed_fusion.repository.deployment import Deployment
from delayed_fusion_backends.admission import Admission
from delayed_fusion_backends.board import Board


def test_a_stream_that_one_frontend_admits_is_not_idle_to_another():
    board, limits, interval = Board(os.getpid()), Deployment(), sys.getswitchinterval()
    first, second = Admission(board, limits), Admission(board, limits)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(1) as pool:
            admitting = pool.submit(lambda: [first.admit(0) for _ in range(limits.max_streams)])
            while not admitting.done():
                second.expire()
        assert [str(slot.error) for slot in admitting.result() if not slot.is_open] == []
    finally:
        sys.setswitchinterval(interval)
        board.remove()
