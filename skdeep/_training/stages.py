"""Create stages, combine pretrained ones, and reduce them to what a model stores."""

from collections.abc import Sequence
from copy import replace
from itertools import pairwise
from math import sqrt

import numpy as np

from skdeep._model.boltzmann_machine import Parameters
from skdeep._training.params import TrainingParams
from skdeep._training.state import RunState, Stage, Status
from skdeep._validation import check_size
from skdeep.units import Units


def compute_init_scales(
    params: TrainingParams, units: list[Units], sizes: list[int], is_generative: bool
) -> list[float]:
    """Return the standard deviation of the initial values of each weight matrix."""
    if params.init_scale != "auto":
        return [float(params.init_scale)] * (len(sizes) - 1)
    input_counts = sizes[:-1]
    # At a generative model's learning rate, a wider hidden layer would drive unbounded
    # units to diverge.
    if is_generative and not units[0].is_bounded:
        input_counts[0] = max(sizes[:2])
    return [1 / sqrt(count) for count in input_counts]


def create_stage(
    name: str,
    units: list[Units],
    sizes: list[int],
    params: TrainingParams,
    seed: list[int],
    *,
    has_labels: bool = False,
    is_generative: bool = False,
) -> Stage:
    """Return a stage with small random weights and zero biases."""
    shapes = list(pairwise(sizes))
    check_size(sum(a * b for a, b in shapes), f"The weights of layers of {sizes} units")
    rng = np.random.default_rng([*seed, 0, 2])
    # The label weights are inputs of the hidden layer, one for each class.
    fan_in_sizes = [*sizes[:-2], sizes[-1], sizes[-2]] if has_labels else sizes
    scales = compute_init_scales(params, units, fan_in_sizes, is_generative)
    weights = [
        scale * rng.standard_normal(shape, np.float32)
        for shape, scale in zip(shapes, scales, strict=True)
    ]
    biases = [np.zeros(size, np.float32) for size in sizes]
    return Stage(name, seed, Parameters(units, weights, biases), has_labels=has_labels)


def create_rbm_stages(
    estimator: object,
    units: list[Units],
    sizes: list[int],
    seed: int,
    is_generative: bool = True,
) -> list[Stage]:
    """Return one RBM stage for each pair of adjacent layers."""
    return [
        create_stage(
            str(layer + 1),
            units[layer : layer + 2],
            sizes[layer : layer + 2],
            TrainingParams.from_estimator(estimator, layer, len(sizes) - 1),
            [seed, layer],
            is_generative=is_generative,
        )
        for layer in range(len(sizes) - 1)
    ]


def stack_parameters(rbms: list[Stage]) -> Parameters:
    """Return the feed-forward network that computes the upward pass of the RBMs."""
    parts = [rbm.parameters for rbm in rbms]
    return Parameters(
        [parts[0].units[0], *(units for part in parts for units in part.units[1:])],
        [weights for part in parts for weights in part.weights],
        [parts[0].biases[0], *(bias for part in parts for bias in part.biases[1:])],
    )


def _remove_weights(stage: Stage) -> Stage:
    return replace(stage, parameters=Parameters(stage.parameters.units))


def strip_stages(stages: Sequence[Stage]) -> list[Stage]:
    """Return the stages as a fitted model stores them.

    Its public attributes hold the weights of the last stage. Once that has started,
    only the history of the earlier stages is needed.
    """
    *earlier, last = stages
    if last.status is not Status.PENDING:
        earlier = [
            replace(
                _remove_weights(stage),
                status=Status.SUPERSEDED,
                likelihood=None,
                run=RunState(),
                residual=None,
            )
            for stage in earlier
        ]
    return [*earlier, _remove_weights(last)]


def get_inverse_noise_scale(stages: Sequence[Stage]) -> np.ndarray | float:
    """Return the most recently learned inverse noise scale of the visible units."""
    for stage in reversed(stages):
        if stage.likelihood and stage.likelihood.inverse_noise_scale is not None:
            return stage.likelihood.inverse_noise_scale
    return 1.0
