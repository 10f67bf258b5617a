"""How much work goes in one submission, so that no system's watchdog ends it.

macOS kills a submission after a few hundred milliseconds, and Windows resets the driver after two
seconds. Work is counted in floating-point operations, with other costs converted to those.
"""

SECONDS = 0.05

# What is assumed of an adapter until it has been timed, in work a second. These are guesses from
# the slow end of each kind.
_RATES = {"DiscreteGPU": 1e12, "CPU": 1e12}
_INTEGRATED_RATE = 2e11
_LEAST_RATE, _MOST_RATE = 1e10, 5e13


class Pace:
    def __init__(self, kind: str) -> None:
        self._rate = _RATES.get(kind, _INTEGRATED_RATE)
        self._learns = kind != "CPU"  # software has no watchdog, so it is cut as a card would be
        self.budget = self.dispatch_budget = self._rate * SECONDS
        """For a submission now, and for a dispatch, which is cut once and for all."""

    def observe(self, work: float, seconds: float, waited: float) -> None:
        """`work` was done `seconds` after it was submitted, the last `waited` of them in a wait.

        The device may have stood idle for a part of that, unless the host had to wait for it.
        """
        seen = work / max(seconds, 1e-4)
        if self._learns and (seen > self._rate or waited > SECONDS):
            self._rate = min(max(seen, _LEAST_RATE), 2 * self._rate, _MOST_RATE)
            self.budget = self._rate * SECONDS
