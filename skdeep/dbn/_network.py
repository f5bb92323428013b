"""The base of the feed-forward networks: greedy pretraining, then backpropagation."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy, replace
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from skdeep._backends import Array
from skdeep._base.fitted_model import FittedModel
from skdeep._base.generative import GenerativeMixin
from skdeep._base.model import BaseModel, get_fitted_model
from skdeep._base.staged_model import StagedModel
from skdeep._model.boltzmann_machine import Parameters, Stack, States
from skdeep._model.mean_field import propagate_up
from skdeep._preprocessing.type_inference import UnitSpec
from skdeep._training.backpropagation import BackpropagationLearner
from skdeep._training.context import FitContext
from skdeep._training.defaults import Objective, Task, resolve_fine_tuning
from skdeep._training.factory import create_trainer, iter_likelihood_trainer
from skdeep._training.params import (
    LAYER_SIZES,
    STACK_CONSTRAINTS,
    VISIBLE_UNITS,
    TrainingParams,
    to_size_list,
    unwrap_scalar,
)
from skdeep._training.schedule import TrainingSchedule
from skdeep._training.stages import create_rbm_stages, strip_stages
from skdeep._training.state import Stage, Status
from skdeep._training.statistics import compute_statistics
from skdeep._training.trainer import Trainer
from skdeep._typing import Attributes, Auto
from skdeep._validation import (
    AUTO,
    FRACTION,
    NONE,
    NONNEGATIVE_COUNT,
    POSITIVE_COUNT,
    POSITIVE_REAL,
    Constraint,
    Constraints,
    real,
)
from skdeep.units._registry import BERNOULLI, Units

# For each training parameter, the one that replaces it in fine-tuning.
_FINE_TUNING_NAMES = frozendict(
    learning_rate="finetune_learning_rate",
    batch_size="finetune_batch_size",
    n_iter="n_finetune_iter",
    alpha="weight_decay",
)


def _unfreeze(estimator: object) -> object:
    return estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator


_GENERATIVE = Constraint(
    lambda value: isinstance(_unfreeze(value), GenerativeMixin),
    "a fitted RBM, DBN or DBM",
)


def _split_into_rbms(model: FittedModel, seed: int) -> list[Stage]:
    """Return finished RBM stages whose upward and downward passes equal the model's."""
    stages = []
    for part in model.parameters:
        weights, biases = part.weights, part.biases
        offsets = part.offsets or [np.zeros(size) for size in part.sizes]
        for i, matrix in enumerate(weights):
            bottom_up = offsets[i - 1] @ weights[i - 1] if i else 0
            top_down = weights[i + 1] @ offsets[i + 2] if i + 1 < len(weights) else 0
            rbm_biases = [
                np.array(biases[i] + bottom_up),
                np.array(biases[i + 1] + top_down),
            ]
            rbm = Parameters(part.units[i : i + 2], [np.array(matrix)], rbm_biases)
            stages.append(Stage("pretrained", [seed], rbm, Status.FINISHED))
    return stages


def append_output_layer(network: Parameters, units: Units, size: int) -> Parameters:
    """Return the network with one more layer, whose weights are zero."""
    return Parameters(
        [*network.units, units],
        [*network.weights, np.zeros((network.sizes[-1], size))],
        [*network.biases, np.zeros(size)],
    )


@dataclass(eq=False, repr=False)
class FineTunedNetwork(StagedModel):
    """A feed-forward network that is initialized from a stack of RBMs."""

    hidden_layer_sizes: int | Sequence[int] = (500, 500)
    _: KW_ONLY
    visible_units: UnitSpec = "auto"
    pretrained: GenerativeMixin | FrozenEstimator | None = None
    n_finetune_iter: int | Auto = "auto"
    finetune_learning_rate: float | Auto = "auto"
    finetune_batch_size: int | Auto = "auto"
    weight_decay: float | Auto = "auto"
    dropout: float | Auto = "auto"
    input_dropout: float | Auto = "auto"

    _task: ClassVar[Task]
    _constraints: ClassVar[Constraints] = STACK_CONSTRAINTS | frozendict(
        hidden_layer_sizes=LAYER_SIZES,
        visible_units=VISIBLE_UNITS,
        pretrained=_GENERATIVE | NONE,
        n_finetune_iter=NONNEGATIVE_COUNT | AUTO,
        finetune_learning_rate=POSITIVE_REAL | AUTO,
        finetune_batch_size=POSITIVE_COUNT | AUTO,
        weight_decay=real(0) | AUTO,
        dropout=FRACTION | AUTO,
        input_dropout=FRACTION | AUTO,
    )

    def __sklearn_clone__(self) -> Self:
        # The default clone would discard the pretrained model's weights.
        return super().__sklearn_clone__().set_params(pretrained=copy(self.pretrained))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_stages")

    @abstractmethod
    def _unroll_rbms(self, rbms: list[Stage]) -> Parameters:
        """Return the network with which fine-tuning starts."""

    def _adapt_rbm_stages(self, rbms: list[Stage], seed: int) -> list[Stage]:
        """Return the RBM stages, with any change that the top layer needs."""
        return rbms

    def _get_error_scale(self, context: FitContext) -> np.ndarray:
        return np.ones(1)

    def _validates_stacking(self, context: FitContext) -> bool:
        return False

    def _get_pretrained(self) -> FittedModel | None:
        if self.pretrained is None:
            return None
        estimator = _unfreeze(self.pretrained)
        assert isinstance(estimator, BaseModel)
        check_is_fitted(
            estimator,
            msg="The pretrained %(name)s is not fitted. Fit it first; in a parameter "
            "grid, also wrap it in sklearn.frozen.FrozenEstimator.",
        )
        model = get_fitted_model(estimator)
        unit_type = model.encoder.units.name
        if self.visible_units not in ("auto", unit_type) or np.ndim(self.input_range):
            raise ValueError(
                f"The pretrained model defines the input encoding, with {unit_type} "
                "units. Leave visible_units and input_range at 'auto'."
            )
        return model

    def _get_requested_sizes(self) -> list[int]:
        return self._get_rbm_sizes()

    def _get_rbm_sizes(self) -> list[int]:
        model = self._get_pretrained()
        return model.layer_sizes[1:] if model else to_size_list(self.hidden_layer_sizes)

    def _get_hidden_sizes(self, model: FittedModel) -> list[int]:
        return model.layer_sizes[1:-1]

    def _create_stages(self, visible: Units, width: int, seed: int) -> list[Stage]:
        if model := self._get_pretrained():
            rbms = _split_into_rbms(model, seed)
        else:
            sizes = self._get_rbm_sizes()
            units = [visible, *[BERNOULLI] * len(sizes)]
            rbms = create_rbm_stages(
                self, units, [width, *sizes], seed, is_generative=False
            )
        rbms = self._adapt_rbm_stages(rbms, seed)
        has_output = self._task == "autoencode" or rbms[-1].has_labels
        if self.n_finetune_iter == 0 and not has_output:
            raise ValueError(
                "With n_finetune_iter=0 nothing would train the output layer, and the "
                "network's output would be constant."
            )
        last = Stage(
            "fine-tuning", [seed, len(rbms) + 1], Parameters([]), Status.PENDING
        )
        return [*rbms, replace(last, has_labels=self._task == "classify")]

    def _get_layer_params(self, layer: int) -> TrainingParams:
        """Return an RBM's parameters. A code layer has those of the layer below."""
        layer_count = len(self._get_rbm_sizes())
        params = TrainingParams.from_estimator(
            self, min(layer, layer_count - 1), layer_count
        )
        return replace(params, early_stopping=False)

    def _get_fine_tuning_stage(self, context: FitContext) -> Stage:
        """Return the last stage; until it has started, with the weights of the RBMs."""
        *rbms, last = context.stages
        if last.status is Status.PENDING:
            return replace(last, parameters=self._unroll_rbms(rbms))
        return last

    def _has_automatic_length(self, context: FitContext) -> bool:
        is_automatic = self.n_finetune_iter == self.early_stopping == "auto"
        return (
            is_automatic
            and context.targets is not None
            and context.has_sufficient_labels
        )

    def _iter_trainers(self, context: FitContext) -> Iterator[Trainer]:
        stops_early = unwrap_scalar(self.early_stopping) is True or (
            self._has_automatic_length(context) and context.can_split_labels
        )
        has_validation = bool(stops_early or self._validates_stacking(context))
        for depth, rbm in enumerate(context.stages[:-1]):
            # A label RBM must not see the labels that will evaluate the network.
            objective = Objective(
                pretraining_target="network",
                excludes_validation=rbm.has_labels and has_validation,
            )
            params = self._get_layer_params(depth)
            yield from iter_likelihood_trainer(context, rbm, params, depth, objective)
        stage = self._get_fine_tuning_stage(context)
        context.stages[-1] = replace(stage, status=Status.UNFINISHED)
        yield self._create_fine_tuner(context, has_validation, stops_early)

    def _create_fine_tuner(
        self, context: FitContext, has_validation: bool, stops_early: bool
    ) -> Trainer:
        stage, backend = context.stages[-1], context.backend
        names = _FINE_TUNING_NAMES | frozendict(early_stopping="early_stopping")
        overrides = {
            name: unwrap_scalar(getattr(self, source)) for name, source in names.items()
        }
        params = replace(self._get_layer_params(-1), **overrides)
        training, validation = context.split_rows(
            has_validation,
            with_targets=context.targets is not None,
            with_unlabeled=stage.has_labels,
        )
        dropouts = unwrap_scalar(self.dropout), unwrap_scalar(self.input_dropout)
        statistics = compute_statistics(training, stage.parameters.units[0])
        schedule_config, config = resolve_fine_tuning(
            params, dropouts, stage, statistics, self._task
        )
        learner = BackpropagationLearner(
            stage.parameters.to_machine(backend, copy=True),
            config,
            uses_pseudo_labels=stage.has_labels and not context.is_labeled.all(),
            will_be_calibrated=stage.has_labels and self._validates_stacking(context),
            error_scale=backend.asarray(self._get_error_scale(context)),
        )
        if (
            self._has_automatic_length(context)
            and context.encoder.fill_values is not None
        ):
            learner.input_mean = backend.asarray(context.encoder.fill_values[None])
        validation = validation if stops_early else None
        schedule = TrainingSchedule(learner, schedule_config, training, validation)
        trainer = create_trainer(stage, schedule, params, {})
        resolved = trainer.resolved_params
        for name, public_name in _FINE_TUNING_NAMES.items():
            resolved[public_name] = resolved.pop(name)
        resolved |= {"dropout": config.dropout, "input_dropout": config.input_dropout}
        return trainer

    def _build_attributes(self, context: FitContext, dtype: np.dtype) -> Attributes:
        last = self._get_fine_tuning_stage(context)
        return {
            "coefs_": [weights.astype(dtype) for weights in last.parameters.weights],
            "intercepts_": [bias.astype(dtype) for bias in last.parameters.biases[1:]],
            "n_iter_": last.epoch_count or context.stages[-2].epoch_count,
            "_stages": strip_stages([*context.stages[:-1], last]),
        }

    def _get_parameters(self) -> list[Parameters]:
        units, attributes = self._get_stages()[-1].parameters.units, vars(self)
        biases = [np.zeros(len(attributes["coefs_"][0])), *attributes["intercepts_"]]
        return [Parameters(units, attributes["coefs_"], biases)]

    def _infer_hidden(self, stack: Stack, visible: Array) -> States:
        return propagate_up([stack[0].slice_layers(0, -1)], visible)[1:]
