"""Unit types: the conditional distributions of the layers of a Boltzmann machine.

To add a type, subclass `Units` and pass an instance to `register_units`.
"""

from skdeep.units._base import Units
from skdeep.units._registry import register_units

__all__ = ["Units", "register_units"]
