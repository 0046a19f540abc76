"""When updates fall due, and when the target network moves."""

from dqnkit.learning.settings import DeepSettings


class Timetable:
    """Work falls due at multiples of its period, however many steps are taken at once."""

    def __init__(self, settings: DeepSettings) -> None:
        self.settings = settings
        self.counted = 0  # the step up to which work has been counted
        self.pending_updates = 0  # those that fell due wait until the replay has a transition
        self.next_due = 1  # no work falls due before this step

    def advance(self, steps: int) -> float:
        """Add the updates that are due by `steps`. Gives how far the target is due to move."""
        settings, before = self.settings, self.counted
        self.counted = steps = steps if steps > before else before
        every = settings.train_every
        if steps > settings.warmup:
            rounds = steps // every - max(before, settings.warmup) // every
            self.pending_updates += rounds * settings.gradient_steps
        self.next_due = steps + every - steps % every
        if not (period := settings.target_every):
            return 0.0
        if (move_due := steps + period - steps % period) < self.next_due:
            self.next_due = move_due
        moves = steps // period - before // period
        return settings.tau * moves if moves < 2 else 1 - (1 - settings.tau) ** moves

    def get_state(self) -> dict[str, int]:
        return {"counted": self.counted, "pending_updates": self.pending_updates}

    def set_state(self, state: dict[str, int]) -> None:
        self.counted, self.pending_updates = state["counted"], state["pending_updates"]
        self.next_due = self.counted + 1
