"""The saved format of an estimator.

A saved state is the estimator's attributes, with each internal dataclass written as a
dict of arrays and built-in values, which pickle, joblib and skops all support. The
tables below list the keys. To change one, raise the version, add a migration, and write
a new directory of saved models for the tests.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from skdeep._model.boltzmann_machine import Parameters
from skdeep._serialization.encoder_schema import deserialize_encoder, serialize_encoder
from skdeep._serialization.migrations import MIGRATIONS, Saved
from skdeep._training.state import (
    AdamState,
    AverageResidual,
    AverageState,
    EpochRecord,
    LikelihoodState,
    RunState,
    Stage,
    Status,
    StoppingState,
)
from skdeep.units._registry import UNITS, build_layer, with_trial_count

FORMAT_VERSION = 6

_STAGE_KEYS = (
    *("name", "seed", "has_labels", "epoch_count", "update_count"),
    *("resolved_params", "row_sketch", "sweep_count"),
)
# The records within a stage, any of which may be None.
_STAGE_RECORDS = frozendict(
    likelihood=(
        LikelihoodState,
        (
            *("means", "offsets", "update_count", "inverse_noise_scale", "velocity"),
            *("chains", "activation_buffer", "buffer_index", "pending_decay"),
            *("directions", "variances", "preconditioners"),
            *("code_weights", "code_biases"),
        ),
    ),
    adam=(
        AdamState,
        ("moments", "update_count", "squared_error", "class_prior", "logit_adjustment"),
    ),
    residual=(AverageResidual, ("differences", "checksum")),
)
_AVERAGE_KEYS = ("kind", "parameters", "iterate_count")
_STOPPING_KEYS = (
    *("rule", "best_parameters", "best_loss", "no_improvement_count", "has_converged"),
    *("evaluated_update_count", "baseline"),
)


def serialize_state(attributes: Mapping[str, Any]) -> Saved:
    """Return the state to save for an estimator's attributes."""
    state = {**attributes, "_format_version": FORMAT_VERSION}
    if "_stages" in state:
        state["_stages"] = [_serialize_stage(stage) for stage in state["_stages"]]
    if "_encoder" in state:
        state["_encoder"] = serialize_encoder(state["_encoder"])
    return state


def deserialize_state(
    saved: Mapping[str, Any], class_name: str, parameters: Collection[str]
) -> Saved:
    """Return an estimator's attributes from a state of this or any earlier version."""
    state = dict(saved)
    version = state.pop("_format_version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {class_name} was saved in format version {version}, but this "
            f"skdeep reads versions up to {FORMAT_VERSION}. Upgrade skdeep to open it."
        )
    for old in range(version, FORMAT_VERSION):
        MIGRATIONS[old](state, parameters)
    if "_stages" in state:
        state["_stages"] = [_deserialize_stage(stage) for stage in state["_stages"]]
    if "_encoder" in state:
        state["_encoder"] = deserialize_encoder(state["_encoder"])
    return state


def _get_fields(record: object, keys: Iterable[str]) -> Saved:
    return {key: getattr(record, key) for key in keys}


def _serialize_stage(stage: Stage) -> Saved:
    saved = _get_fields(stage, _STAGE_KEYS) | _get_fields(
        stage.parameters, ["weights", "biases"]
    )
    for name, (_, keys) in _STAGE_RECORDS.items():
        saved[name] = (record := getattr(stage, name)) and _get_fields(record, keys)
    return saved | {
        "units": [units.columns or units.name for units in stage.parameters.units],
        "trial_counts": [units.trial_count for units in stage.parameters.units],
        "run": _get_fields(stage.run, ["epoch", "final_epoch"]),
        "average": _get_fields(stage.run.average, _AVERAGE_KEYS),
        "stopping": _get_fields(stage.run.stopping, _STOPPING_KEYS),
        "status": stage.status.name.lower(),
        "history": [list(epoch) for epoch in stage.history[: stage.epoch_count]],
    }


def _deserialize_stage(saved: Saved) -> Stage:
    values = {key: saved[key] for key in _STAGE_KEYS}
    for name, (record, _) in _STAGE_RECORDS.items():
        values[name] = saved[name] and record(**saved[name])
    values["run"] = RunState(
        average=AverageState(**saved["average"]),
        stopping=StoppingState(**saved["stopping"]),
        **saved["run"],
    )
    units = [
        UNITS[each] if isinstance(each, str) else build_layer(each)
        for each in saved["units"]
    ]
    units = list(map(with_trial_count, units, saved["trial_counts"], strict=True))
    return Stage(
        parameters=Parameters(units, saved["weights"], saved["biases"]),
        status=Status[saved["status"].upper()],
        history=[EpochRecord(*epoch) for epoch in saved["history"]],
        **values,
    )
