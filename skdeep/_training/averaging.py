"""Average the parameters over updates (Polyak and Juditsky 1992).

One update can change the log-probability of a mode by several nats. The average is
nearly free of that noise, so training can keep a high learning rate throughout.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isclose

from skdeep._backends import Array
from skdeep._training.learner import Learner
from skdeep._training.state import AverageResidual, AverageState, map_arrays

MEMORY_FRACTION = 0.2  # of all updates so far: the time constant of the moving average
# Consecutive iterates are strongly correlated, so most can be skipped.
_MOVING_STRIDE, _MAX_TAIL_ITERATES = 8, 200


class ParameterAverager:
    """Maintains an average of a learner's parameters in ``state``."""

    def __init__(self, learner: Learner, state: AverageState) -> None:
        self.learner, self.state = learner, state
        self.backend = learner.machine.backend
        self._skipped_count = 0

    def update_moving_average(self, update_count: int, is_epoch_end: bool) -> None:
        """Include the iterate after ``update_count`` updates of the stage."""
        self._skipped_count += 1
        if self._skipped_count == _MOVING_STRIDE or is_epoch_end:
            self._add(min(self._skipped_count / (MEMORY_FRACTION * update_count), 1))
            self._skipped_count = 0

    def update_tail_average(self, remaining_count: int, tail_length: int) -> None:
        """Include the iterate if it is among the last ``tail_length`` of the run."""
        stride = 1 + tail_length // _MAX_TAIL_ITERATES
        if remaining_count < tail_length and remaining_count % stride == 0:
            self._add(1 / (self.state.iterate_count + 1))

    def reset(self) -> None:
        """Restart the average at the current parameters."""
        self.state.parameters = self.learner.copy_parameters()

    def _add(self, step_size: float) -> None:
        if not self.state.parameters:
            self.reset()
        self.state.iterate_count += 1
        # A checkpoint of an earlier release may lack the last array.
        pairs = zip(self.state.parameters, self.learner.arrays, strict=False)
        for mean, values in pairs:
            self.backend.update_moving_average(
                mean.reshape(-1), values.reshape(1, -1), step_size
            )

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Give the learner the averaged parameters for the duration of the block."""
        latest = self.learner.copy_parameters() if self.state.parameters else []
        self.learner.assign_parameters(self.state.parameters)
        yield
        self.learner.assign_parameters(latest)

    def compute_residual(self, latest: list[Array]) -> AverageResidual:
        """Return ``latest`` minus the learner's parameters, which are the average."""
        arrays = self.learner.arrays
        differences = [a - b for a, b in zip(latest, arrays, strict=True)]
        return AverageResidual(
            map_arrays(self.backend.copy_to_host, differences), self._compute_checksum()
        )

    def add_residual(self, residual: AverageResidual) -> None:
        """Recover the latest parameters, unless the user has assigned other weights."""
        arrays = self.learner.arrays
        if isclose(self._compute_checksum(), residual.checksum, rel_tol=1e-6):
            for values, difference in zip(arrays, residual.differences, strict=False):
                values += self.backend.asarray(difference)

    def _compute_checksum(self) -> float:
        arrays = self.learner.arrays
        rows = (self.backend.xp.reshape(values, (1, -1)) for values in arrays)
        return sum(float(self.backend.dot_rows(row, row)[0]) for row in rows)
