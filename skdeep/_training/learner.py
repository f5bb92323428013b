"""The interface between the trainer and a learning rule."""

from abc import ABC, abstractmethod

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.state import Stage


class Learner(ABC):
    """Updates a machine's parameters from one minibatch at a time."""

    machine: BoltzmannMachine

    @property
    def arrays(self) -> list[Array]:
        """All learned parameters; averaging and early stopping act on these."""
        return [*self.machine.weights, *self.machine.biases]

    def copy_parameters(self) -> list[Array]:
        return [self.machine.backend.copy(values) for values in self.arrays]

    def assign_parameters(self, sources: list[Array]) -> None:
        """Overwrite `arrays` in place. An empty list changes nothing."""
        for values, source in zip(self.arrays, sources, strict=False):
            values[...] = source

    @abstractmethod
    def load_state(self, stage: Stage, dataset: Dataset) -> None:
        """Load the state from ``stage`` or, if it has none, initialize it."""

    @abstractmethod
    def save_state(self, stage: Stage) -> None:
        """Copy the state into ``stage``."""

    @abstractmethod
    def update_parameters(self, batch: Batch, rate: float, alpha: float) -> None:
        """Take one step with the learning rate ``rate`` and the penalty ``alpha``."""

    @abstractmethod
    def end_epoch(self) -> None:
        """Apply any deferred updates."""

    @abstractmethod
    def compute_loss(self, batch: Batch) -> Array:
        """Return each row's loss, as ``history_`` reports it."""

    @abstractmethod
    def compute_validation_loss(self, dataset: Dataset) -> float:
        """Return the mean loss that `LossStopping` monitors."""
