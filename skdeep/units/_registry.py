"""The registry of unit types, and the construction of a layer from their names."""

from collections.abc import Sequence

import numpy as np

from skdeep._backends import UnitGroups
from skdeep.units._base import Ramps, Units
from skdeep.units._discrete import Categorical, Ordinal, Softmax
from skdeep.units._distributions import Bernoulli, Binomial, Gaussian
from skdeep.units._mixed import MixedGroupedUnits, MixedUnits
from skdeep.units._rectified import Rectified

UNITS: dict[str, Units] = {}


def register_units[Type: Units](name: str, units: Type) -> Type:
    """Make a unit type available to ``visible_units`` and to saved models.

    Parameters
    ----------
    name : str
        The value of ``visible_units`` that selects the type. A saved model records
        only this name, so register the type again before loading the model.
    units : Units
        An instance of the type.

    Returns
    -------
    Units
        The same instance.
    """
    if not isinstance(units, Units):
        raise TypeError(
            f"units must be an instance of a Units subclass, got {units!r}."
        )
    units.name, UNITS[name] = name, units
    return units


BERNOULLI = register_units("bernoulli", Bernoulli())
GAUSSIAN = register_units("gaussian", Gaussian())
register_units("categorical", Categorical())
register_units("ordinal", Ordinal())
register_units("numeric", Ordinal())
RECTIFIED = register_units("relu", Rectified())
SOFTMAX = register_units("softmax", Softmax())

# The types that the group operations support. A bit is an ordered group of one unit.
_IS_ORDERED = frozendict(bernoulli=True, categorical=False, ordinal=True, numeric=True)


def with_trial_count(units: Units, trial_count: int) -> Units:
    """Return binary units of ``trial_count`` trials; other types are unchanged."""
    if units is not BERNOULLI and not isinstance(units, Binomial):
        return units
    return Binomial(trial_count) if trial_count > 1 else BERNOULLI


def build_layer(columns: Sequence[tuple[str, Ramps]]) -> Units:
    """Return the layer for columns that are given by their type names and units."""
    names, ramps = zip(*columns, strict=True)
    distinct_names, type_indices = np.unique(names, return_inverse=True)
    blocks = []
    for block_name in distinct_names:
        block = [column for name, column in columns if name == block_name]
        blocks.append((UNITS[block_name].with_columns(block), sum(map(len, block))))
    order = np.argsort(np.repeat(type_indices, [*map(len, ramps)]), kind="stable")
    if len(blocks) == 1:
        layer = blocks[0][0]
    elif _IS_ORDERED.keys() >= set(distinct_names):
        groups = UnitGroups.from_ramps(ramps, [_IS_ORDERED[name] for name in names])
        layer = MixedGroupedUnits(blocks, order, groups)
    else:
        layer = MixedUnits(blocks, order)
    if layer is not UNITS[distinct_names[0]]:  # a registered instance is shared
        layer.columns = list(columns)
    return layer
