"""The learning rate of each update."""

from dataclasses import dataclass
from math import sqrt

from skdeep._training.config import LearningRateDecay

DECAY_UPDATE_COUNT = 1000  # "inverse_sqrt" halves the rate after three times as many


@dataclass(frozen=True)
class LearningRateScheduler:
    """A function of the training progress, with no state of its own."""

    initial_rate: float
    decay: LearningRateDecay

    def compute_rate(self, update_count: int, progress: float) -> float:
        """Return the rate after ``update_count`` updates over the stage's lifetime.

        ``progress`` is the completed fraction of a run of known length.
        """
        match self.decay:
            case "linear":
                return self.initial_rate * (1 - progress)
            case "inverse_sqrt":
                return self.initial_rate / sqrt(1 + update_count / DECAY_UPDATE_COUNT)
            case "constant":
                return self.initial_rate
