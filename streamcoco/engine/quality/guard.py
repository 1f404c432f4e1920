"""The guard: serve the model's labels while feedback shows that changes do harm.

It is Page's CUSUM test on the sampled changes that were either fixed or broken. Proposals are
scored whether or not they were served, so the guard also sees when they help again.
"""

from streamcoco.core.state import Stateful

# A fix counts for more than a break, so that changes which merely break even seldom trip it.
FIX_CREDIT = 1.25
TRIP = 6.0
RESUME = 3.0
CEILING = 9.0  # However long the harm lasted, little net good is needed to end the hold.


class Guard(Stateful):
    STATE = ("harm", "active", "trips")

    def __init__(self) -> None:
        self.harm = 0.0
        self.active = False
        self.trips = 0

    def reset(self) -> None:
        self.harm, self.active = 0.0, False

    def update(self, harm: float) -> None:
        """Take in a change: `harm` is up to 1 for a break, and down to -1 for a fix."""
        self.harm = min(CEILING, max(0.0, self.harm + harm * (1 if harm > 0 else FIX_CREDIT)))
        if self.harm >= TRIP and not self.active:
            self.active = True
            self.trips += 1
        elif self.harm <= RESUME:
            self.active = False
