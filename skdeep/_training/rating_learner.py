"""Multi-prediction training on a matrix of ratings."""

from copy import replace
from typing import override

from skdeep._backends import Array
from skdeep._preprocessing.dataset import Batch, Dataset
from skdeep._training.multi_prediction_learner import MultiPredictionLearner


class RatingLearner(MultiPredictionLearner):
    """Computes with only the columns of each batch, since the others have no effect.

    A column may have very few ratings, which its own bias and noise scale would
    overfit. Those stay at the encoder's estimates.
    """

    adjacent_fraction = 0.0  # the order of the items has no meaning
    learns_noise_scale = False

    def _select_columns(self, batch: Batch) -> MultiPredictionLearner:
        """Return a learner of the visible units that ``batch`` holds."""
        assert batch.columns is not None
        machine, indices = self.machine, self.backend.as_indices(batch.columns)
        weights, biases, offsets = (
            [visible[indices], *others]
            for visible, *others in (machine.weights, machine.biases, machine.offsets)
        )
        learner = RatingLearner(
            replace(machine, weights=weights, biases=biases, offsets=offsets)
        )
        learner.state = self.state
        return learner

    @override
    def read_sample(self, dataset: Dataset) -> Array:
        """Another row's missing columns would mask nearly every rating."""
        return self.backend.zeros(dataset.width)

    @override
    def update_parameters(self, batch: Batch, rate: float, alpha: float) -> None:
        backend, weights = self.backend, self.machine.weights[0]
        assert batch.columns is not None
        learner = self._select_columns(batch)
        gradients = learner.compute_gradients(learner.create_weighted_task(batch))
        weight_gradient = backend.zeros(*weights.shape)
        weight_gradient[backend.as_indices(batch.columns)] = gradients[0]
        zeros = backend.zeros(len(weights))
        gradients[0], gradients[len(self.machine.weights)] = weight_gradient, zeros
        # The weights decay toward their mean over the columns, which is a row's bias.
        shared = rate * alpha * backend.xp.mean(weights, axis=0)
        weights += shared
        self.apply_gradients(gradients, rate, alpha)

    @override
    def compute_loss(self, batch: Batch) -> Array:
        return MultiPredictionLearner.compute_loss(self._select_columns(batch), batch)
