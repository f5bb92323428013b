"""Convert a saved state of each format version to the next version, in place.

A migration uses the key names of its own two versions, so it never changes later.
"""

from collections.abc import Callable, Collection, Mapping
from math import nan
from typing import Any

import numpy as np

from skdeep._backends import ABSENT

type Saved = dict[str, Any]

# From version 4 to 5, by the dict that holds the keys.
_RENAMED_KEYS = frozendict(
    estimator={"_n_gibbs_calls": "_gibbs_call_count", "_moments": "_column_moments"},
    layout={
        "fences": "outlier_bounds",
        "has_tails": "has_clipped_tails",
        "typical": "fill_values",
    },
    summary={"n_rows": "row_count"},
    column={
        "limits": "bounds",
        "labels": "categories",
        "declared": "declared_categories",
    },
    stage={
        "n_epochs": "epoch_count",
        "n_updates": "update_count",
        "settings": "resolved_params",
        "sketch": "row_sketch",
    },
    likelihood={
        "n_steps": "update_count",
        "stretch": "inverse_noise_scale",
        "anchors": "activation_buffer",
        "next_anchor": "buffer_index",
        "damping": "preconditioners",
    },
    adam={
        "n_steps": "update_count",
        "shares": "class_prior",
        "tilt": "logit_adjustment",
    },
)
_RENAMED_STATUSES = frozendict(waiting="pending", retired="superseded")


def _migrate_version_1(state: Saved, parameters: Collection[str]) -> None:
    """In version 1, a stage's status is implied by which of its keys are present."""
    if summary := state.get("_summary"):
        moments = "count" in summary and [
            summary[key] for key in ("count", "mean", "scatter")
        ]
        state["_summary"] = summary | {"moments": moments or None}
    if "alpha" in state:
        state["penalty"] = "l2"  # the only option in that version
    if "_stage" not in state:
        return
    earlier, last = state.pop("_earlier_stages", []), state.pop("_stage")
    stages = [_migrate_stage_version_1(stage) for stage in [*earlier, last]]
    if any("weights" in stage for stage in earlier):
        stages[-1]["status"] = "waiting"
    else:
        for stage in stages[:-1]:
            stage["status"] = "retired"
        # A pretrained DBM's upper weights are large in version 1, and need a low rate.
        if earlier and state.get("joint_learning_rate") == "auto":
            rate = state["learning_rate"]
            state["joint_learning_rate"] = 0.001 if rate == "auto" else rate / 100
    state["_stages"] = stages
    # It was ignored with these units, and is now an error.
    if stages[0]["units"][0] == "gaussian" or state.get("pretrained") is not None:
        state["input_range"] = "auto"


def _migrate_stage_version_1(old: Saved) -> Saved:
    learner = dict(old.get("learner", {}))
    # Past states of the chains can initialize the mode search, as activations do.
    if visit_count := learner.pop("n_visits", 0):
        learner["anchors"] = [states[:visit_count] for states in learner["visited"]]
    learner.pop("visited", None)
    if "chains" in learner:
        learner["chains"] = [ABSENT if s is None else s for s in learner["chains"]]
    unchanged = ("name", "seed", "units", "n_epochs", "n_updates")
    return {
        **{key: old[key] for key in unchanged},
        **{key: old.get(key, []) for key in ("weights", "biases")},
        "history": [[*epoch, nan] for epoch in old["history"]],
        "settings": {},
        "bearing": None,
        "sketch": None,
        "is_joined": False,
        "status": "finished" if old["run"] is None else "unfinished",
        "has_labels": old["units"][-1:] == ["softmax"],
        "likelihood": learner if "means" in learner else None,
        "adam": learner if "moments" in learner else None,
        "run": old["run"] or {"epoch": 0},
    }


def _migrate_version_2(state: Saved, parameters: Collection[str]) -> None:
    """In version 2, input is only numeric, and a predictor has no linear model."""
    if summary := state.get("_summary"):
        state["_summary"] = summary | {"n_rows": 0}
    if "_stages" in state:
        state["_stages"] = [stage | {"sorts_rows": False} for stage in state["_stages"]]
    # The imputer's inference was mean field.
    added = {"class_weight": None, "add_indicator": False, "n_steps": 0}
    state |= {name: value for name, value in added.items() if name in parameters}
    if "add_indicator" in parameters and "estimator_" in state:
        state["indicator_"] = None
    if "unlabeled" in parameters and "_stages" in state:
        state |= {
            "linear_coef_": None,
            "linear_intercept_": None,
            "network_weight_": 1.0,
            "stack_linear_model": False,
        }
    if "pooling" in parameters:
        state["pooling"] = "flatten"  # the only option in that version
    if "layer_names_" in state:
        unmeasured = (
            *("probe_error_", "relevant_dimension_capped_", "layer_similarity_"),
            *("memory_estimate_", "_form", "_moments"),
        )
        state |= dict.fromkeys(unmeasured) | {"pooling_": "flatten"}


def _migrate_version_3(state: Saved, parameters: Collection[str]) -> None:
    """In version 3, a visible unit has one trial, and a DBM has no fixed codes."""
    added = {"tol": 0.01 if "hidden_units" in parameters else 0.03, "output_layer": -1}
    state |= {name: value for name, value in added.items() if name in parameters}
    if "n_trials" in parameters:
        state["n_trials"] = "auto"
    if "_stages" not in state:
        return
    if "tol" in parameters:
        state["n_trials_"] = 1
    was_pretrained = state["_stages"][-1]["is_joined"]
    state["_stages"] = [_migrate_stage_version_3(stage) for stage in state["_stages"]]
    if was_pretrained and len(weights := state["coefs_"]) > 1:
        # Its own feed-forward pass supplies the codes for further training.
        biases = [state["intercept_visible_"], *state["intercepts_"]]
        offsets = state["offsets_"]
        for layer in range(1, len(weights)):
            biases[layer] = biases[layer] + weights[layer] @ offsets[layer + 1]
        state["_stages"][-1]["likelihood"] |= {
            "code_weights": [matrix.copy() for matrix in weights],
            "code_biases": [bias.copy() for bias in biases],
        }


def _migrate_stage_version_3(old: Saved) -> Saved:
    run, learner = old["run"], dict(old["likelihood"] or {})
    residual = {
        "differences": learner.pop("lead", []),
        "checksum": learner.pop("checksum", 0.0),
    }
    for key in ("proposals", "n_jumps", "next_jump", "acceptance"):
        learner.pop(key, None)
    average = {
        "kind": "moving" if old["bearing"] else "tail",
        "parameters": run.get("average", []),
        "iterate_count": run.get("n_averaged", 0),
    }
    stopping = {}  # the likelihoods of an adaptive run are estimated again
    if run.get("best") and not old["bearing"]:
        stopping = {
            "rule": "loss",
            "best_parameters": run["best"],
            "best_loss": run["best_loss"],
            "no_improvement_count": run["epoch"] - run["best_epoch"],
        }
    return old | {
        "likelihood": learner or None,
        "residual": residual if residual["differences"] else None,
        "trial_counts": [1] * len(old["units"]),
        "run": {"epoch": run["epoch"]},
        "average": average,
        "stopping": stopping,
    }


def _migrate_version_4(state: Saved, parameters: Collection[str]) -> None:
    """Version 4 has other key names, no ``stack_linear_model`` and no encoder."""
    if "stack_linear_model" in parameters:
        epochs = state.get("n_finetune_iter", state["n_iter"])
        is_automatic = epochs == "auto" and state["early_stopping"] == "auto"
        is_generative = state.get("objective") == "generative"
        state.setdefault("stack_linear_model", is_automatic and not is_generative)
    if "add_indicator" in parameters and "estimator_" in state:
        state["_empty_indices"] = []
    _rename_keys(state, "estimator")
    if state.keys() & {"_layout", "_summary", "_form"}:
        layout = state.pop("_layout", None) or state.pop("_form", None) or {}
        state["_encoder"] = _build_encoder(dict(layout), state.pop("_summary", None))
        state.pop("_form", None)
    if "_stages" in state:
        state["_stages"] = [
            _rename_keys(dict(stage), "stage") for stage in state["_stages"]
        ]
    for stage in state.get("_stages", []):
        stage["status"] = _RENAMED_STATUSES.get(stage["status"], stage["status"])
        stage["units"] = [
            units
            if isinstance(units, str)
            else [(name, [False] * width) for name, width in units]
            for units in stage["units"]
        ]
        for name in ("likelihood", "adam"):
            stage[name] = stage[name] and _rename_keys(dict(stage[name]), name)


def _build_encoder(layout: Saved, summary: Saved | None) -> Saved:
    """Return the encoder of version 5 for the layout and the summary of version 4."""
    keys = "library", "types", "outlier_bounds", "fill_values", "columns", "marginals"
    encoder: Saved = dict.fromkeys(keys) | {"has_clipped_tails": False}
    encoder |= _rename_keys(layout, "layout")
    if (bounds := encoder["outlier_bounds"]) is not None:
        encoder["outlier_bounds"] = np.vstack([bounds, bounds])
    if summary:
        moments = summary["moments"] and np.array(summary["moments"])
        summary = _rename_keys(summary | {"moments": moments}, "summary")
    scales = encoder.pop("scales", None)
    return encoder | {
        "columns": encoder["columns"] and [*map(_build_column, encoder["columns"])],
        "codes": scales and [scale and _build_code(**scale) for scale in scales],
        "statistics": summary,
        "row_count": 1000,  # it was not recorded, and only scores unknown categories
        "rules": [],
        "missingness": [],
    }


def _build_column(old: Saved) -> Saved:
    column = _rename_keys(dict(old), "column")
    kind = "integer" if column.pop("is_whole") else "float"
    if column["dtype"].lower().startswith("bool"):
        kind = "boolean"
    return column | {"kind": kind if column["categories"] is None else "category"}


def _build_code(
    marks: np.ndarray,
    means: np.ndarray | None,
    quantiles: np.ndarray,
    decimals: int | None,
) -> Saved:
    if means is None:
        return {"values": marks}
    positions = np.arange(len(means))[:, None] + np.linspace(0, 1, quantiles.shape[1])
    return {
        "cuts": marks,
        "is_ramp": np.zeros(len(marks), bool),
        "positions": positions.ravel(),
        "values": quantiles.ravel(),
        "training_means": means,
        "row_counts": None,
        "grid": None if decimals is None else (0.0, 10.0**-decimals, decimals),
    }


def _migrate_version_5(state: Saved, parameters: Collection[str]) -> None:
    """In version 5, every generative model is trained by likelihood."""
    if "objective" in parameters:
        state.setdefault("objective", "likelihood")
    if "sample_posterior" in parameters:
        state |= {
            "missing_values": nan,
            "sample_posterior": False,
            "keep_empty_features": False,
        }
        if "estimator_" in state:
            state["_rng"] = np.random.RandomState(0)
    if "_stages" in state:
        state["_stages"] = [stage | {"sweep_count": 0} for stage in state["_stages"]]
    if "_encoder" in state:
        state["_encoder"] = state["_encoder"] | {"rating_range": None}


def _rename_keys(record: Saved, kind: str) -> Saved:
    for old, new in _RENAMED_KEYS[kind].items():
        if old in record:
            record[new] = record.pop(old)
    return record


# By the version that each reads. The second argument names the estimator's parameters.
MIGRATIONS: Mapping[int, Callable[[Saved, Collection[str]], None]] = frozendict(
    enumerate(
        [
            _migrate_version_1,
            _migrate_version_2,
            _migrate_version_3,
            _migrate_version_4,
            _migrate_version_5,
        ],
        1,
    )
)
