"""Rebuild the stages of a fitted model, so that its training can continue."""

from copy import copy, replace

import numpy as np

from skdeep._base.fitted_model import FittedModel
from skdeep._model.boltzmann_machine import Parameters
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._training.state import LikelihoodState, Stage
from skdeep._typing import Seed
from skdeep._validation import draw_seed

# Assigned weights count as this many updates, so `partial_fit` starts at a lower rate.
_ASSIGNED_UPDATE_COUNT = 1024


def restore_stages(
    model: FittedModel, last_name: str, random_state: Seed
) -> list[Stage]:
    """Return copies of the stages, the last with the weights of the attributes."""
    stages = [copy(stage) for stage in model.stages]
    parameters = replace(model.parameters[0], offsets=[])
    state = stages[-1].likelihood if stages else None
    if stages and not (state and [*map(len, state.means)] != parameters.sizes):
        return [*stages[:-1], replace(stages[-1], parameters=parameters)]
    # Assigned weights need a state, or training would reinitialize their biases.
    means = [np.full(size, 0.5) for size in parameters.sizes]
    stage = Stage(last_name, [draw_seed(random_state)], parameters)
    stage.likelihood = LikelihoodState(means, update_count=_ASSIGNED_UPDATE_COUNT)
    stage.update_count = _ASSIGNED_UPDATE_COUNT
    return [stage]


def adopt_visible_units(
    stages: list[Stage], previous: TableEncoder, encoder: TableEncoder
) -> None:
    """Restart the visible units of any columns whose type `partial_fit` has revised."""
    if previous.types == encoder.types:
        return
    is_kept = np.equal(previous.types or [], encoder.types or [])
    is_kept = is_kept[encoder.expansion.sources] if encoder.expansion else is_kept
    # A DBM's joint stage has the visible layer too.
    for stage in (s for s in stages if s is stages[0] or s.name == "joint"):
        units, weights, biases = (
            stage.parameters.units,
            stage.parameters.weights,
            stage.parameters.biases,
        )
        if weights:
            weights = [weights[0] * is_kept[:, None], *weights[1:]]
            biases = [biases[0] * is_kept, *biases[1:]]
        stage.parameters = Parameters([encoder.units, *units[1:]], weights, biases)
        stage.likelihood = stage.residual = None


def check_unchanged(name: str, requested: object, fitted: object) -> None:
    """Raise a ValueError if a parameter that defines the architecture has changed."""
    if requested not in ("auto", fitted):
        raise ValueError(
            f"Cannot resume training: {name} requests {requested!r}, but the fitted "
            f"model has {fitted!r}. Restore it, or call fit with warm_start=False."
        )
