"""What the ``objective`` of a generative model allows: its parameters and methods."""

from typing import Any, Literal

from skdeep._validation import one_of

type ObjectiveName = Literal["likelihood", "multi_prediction"]

OBJECTIVE = one_of("likelihood", "multi_prediction")
# The values that are consistent with training by AdamW, without Markov chains.
_MULTI_PREDICTION_VALUES = frozendict(
    momentum=(0,),
    penalty=("auto", "l2"),
    algorithm=("auto",),
    n_gibbs_steps=("auto",),
    n_chains=("auto",),
    n_temperatures=(10,),
    sample_visible=("auto", "none"),
    center=(True,),
    damping=("auto", None),
    sparsity_target=("auto", None),
    n_pretrain_iter=("auto", 0),
)


def check_multi_prediction_params(estimator: object) -> None:
    """Raise a ValueError if a parameter applies only to likelihood training."""
    for name, allowed in _MULTI_PREDICTION_VALUES.items():
        if (value := getattr(estimator, name, allowed[0])) not in allowed:
            raise ValueError(
                f"{name}={value!r} does not apply to objective='multi_prediction'. "
                f"Leave it at {allowed[0]!r}."
            )


def get_objective(estimator: Any) -> ObjectiveName:
    """Return the objective of the last fit or, before any, the requested one."""
    if stages := vars(estimator).get("_stages"):
        return "multi_prediction" if stages[-1].sweep_count else "likelihood"
    return getattr(estimator, "objective", "likelihood")


def check_has_likelihood(
    estimator: object,
    subject: str = "This method",
    error: type[Exception] = AttributeError,
) -> bool:
    """Return True, as `available_if` requires, or else raise ``error``."""
    if get_objective(estimator) == "multi_prediction":
        raise error(
            f"{subject} requires objective='likelihood'. A model with "
            "objective='multi_prediction' learns only the distributions of columns "
            "given other columns."
        )
    return True
