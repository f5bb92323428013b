"""The base of the generative models with any number of hidden layers."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

from skdeep._base.generative import GenerativeMixin
from skdeep._base.staged_model import StagedModel
from skdeep._preprocessing.type_inference import Purpose, UnitSpec
from skdeep._training.params import (
    DEFAULT_TOL,
    LAYER_SIZES,
    TRIAL_COUNT,
    VISIBLE_UNITS,
    to_size_list,
)
from skdeep._typing import Auto
from skdeep._validation import MAX_COUNT, POSITIVE_REAL, Constraints, integer, one_of
from skdeep.units._registry import BERNOULLI, Units


@dataclass(eq=False, repr=False)
class DeepModel(GenerativeMixin, StagedModel):
    """Binary hidden layers, any of which `transform` can return."""

    hidden_layer_sizes: int | Sequence[int] = (256, 256)
    _: KW_ONLY
    visible_units: UnitSpec = "auto"
    output_layer: int | Literal["all"] = -1
    n_trials: int | Auto = "auto"
    tol: float = DEFAULT_TOL

    _purpose = Purpose.FEATURES
    _constraints: ClassVar[Constraints] = frozendict(
        hidden_layer_sizes=LAYER_SIZES,
        visible_units=VISIBLE_UNITS,
        output_layer=integer(-MAX_COUNT, MAX_COUNT) | one_of("all"),
        n_trials=TRIAL_COUNT,
        tol=POSITIVE_REAL,
    )

    def _get_requested_sizes(self) -> list[int]:
        return to_size_list(self.hidden_layer_sizes)

    def _select_output_layers(self, layer_count: int) -> slice:
        constraint = integer(-layer_count, layer_count - 1) | one_of("all")
        constraint.check(
            f"With {layer_count} hidden layers, output_layer", self.output_layer
        )
        if isinstance(self.output_layer, str):
            return slice(None)
        index = int(self.output_layer) % layer_count
        return slice(index, index + 1)

    def _list_layers(self, visible: Units, width: int) -> tuple[list[Units], list[int]]:
        """Return the unit type and the size of each layer of a new model."""
        sizes = self._get_requested_sizes()
        self._select_output_layers(len(sizes))  # validates it before training
        return [visible, *[BERNOULLI] * len(sizes)], [width, *sizes]
