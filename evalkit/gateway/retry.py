"""When a request is tried again, and when a model is given up."""

import random
import time
from collections import Counter

from evalkit.gateway.exchange import Fault, RequestFailed

MOST_ATTEMPTS = {
    Fault.TRANSIENT: 6,
    Fault.TIMED_OUT: 3,
    Fault.LOST: 2,
    Fault.RATE_LIMITED: 16,
    Fault.UNREACHABLE: 7,
    Fault.LOADING: 100,
}
LONGEST_WAIT_S = 300
_GIVE_UP_AFTER = 20
_jitter = random.Random()  # its own, so that retries do not disturb a user's seeded generator


class Health:
    """Tells one bad request from a model that will answer none."""

    def __init__(self) -> None:
        self.fatal: str | None = None
        self._last_answer = 0.0
        self._failed_in_a_row = 0

    def answered(self) -> None:
        self._last_answer = time.monotonic()
        self._failed_in_a_row = 0

    def wait_before_retry(
        self, failure: RequestFailed, attempts: Counter[Fault], began: float, *, expected: bool
    ) -> float | None:
        """The seconds to wait, or None to give the request up. `began` is when it was first tried."""
        attempts[failure.fault] += 1
        tried = attempts[failure.fault]
        never_reached = failure.fault is Fault.UNREACHABLE and not self._last_answer
        if failure.fault is Fault.FATAL or (never_reached and (tried > 3 or time.monotonic() - began > 4)):
            self.fatal = self.fatal or str(failure)
        elif tried < MOST_ATTEMPTS.get(failure.fault, 1):
            if failure.wait is not None:
                return failure.wait * _jitter.uniform(1, 1.2)
            return min(8.0, 0.125 * 2.0**tried) * _jitter.uniform(0.5, 1)
        elif began > self._last_answer:
            self._failed_in_a_row += not expected
            if self._failed_in_a_row >= _GIVE_UP_AFTER or failure.fault in (Fault.UNREACHABLE, Fault.LOADING):
                self.fatal = self.fatal or f"it keeps failing: {failure}"
        return None
