"""A Boltzmann machine as a chain of layers, and its block Gibbs sweep.

The layers of one parity are conditionally independent given the others. An RBM has
two layers, a DBM has more, and a label RBM is the chain input - hidden - label. A
stack is a list of machines, each of which models the top layer of the previous one: a
DBN is a stack of RBMs.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from skdeep._backends import ABSENT, Array, Backend
from skdeep.units import Units

EVEN, ODD = 0, 1

type States = list[Array]  # (rows, units) for each layer; ABSENT if not yet sampled
type Fields = dict[int, Array]  # pre-activations, by layer
type Clamps = Mapping[int, Callable[[Array], Array]]  # reset a layer's observed units
type TemperFunction = Callable[[int, Array], Array]  # of a layer index and its field
type Stack = list[BoltzmannMachine]


def get_neighbors(states: States, layer: int) -> tuple[Array | None, Array | None]:
    """Return the states below and above ``layer``; None beyond either end."""
    padded = [None, *states, None]
    return padded[layer], padded[layer + 2]


@dataclass(frozen=True)
class Parameters:
    """The parameters of a `BoltzmannMachine` as NumPy arrays, in uncentered form."""

    units: list[Units]
    weights: list[np.ndarray] = dataclasses.field(default_factory=list)
    biases: list[np.ndarray] = dataclasses.field(default_factory=list)
    offsets: list[np.ndarray] = dataclasses.field(default_factory=list)

    @property
    def sizes(self) -> list[int]:
        return [len(bias) for bias in self.biases]

    def to_machine(self, backend: Backend, *, copy: bool = False) -> BoltzmannMachine:
        """Transfer the arrays to a device. Only a ``copy`` may be updated in place."""
        transfer = backend.copy_to_device if copy else backend.asarray
        groups = self.weights, self.biases, self.offsets
        weights, biases, offsets = ([*map(transfer, arrays)] for arrays in groups)
        return BoltzmannMachine(backend, self.units, weights, biases, offsets)


@dataclass
class BoltzmannMachine:
    """p(s) is proportional to exp(sum over l of b[l] s[l] + s[l] W[l] s[l+1])."""

    backend: Backend
    units: list[Units]
    weights: list[Array]
    biases: list[Array]
    # The centering offsets. A feed-forward pass uses them as the states of a layer
    # that it has not computed yet.
    offsets: list[Array] = dataclasses.field(default_factory=list)
    visible_means: Array | None = None  # of the training rows; initializes imputation
    sweep_count: int = 0  # if it was trained by multi-prediction; see `predict_visible`

    def __post_init__(self) -> None:
        shapes = [tuple(weights.shape) for weights in self.weights]
        bias_shapes = [tuple(bias.shape) for bias in self.biases]
        are_vectors = all(len(shape) == 1 for shape in bias_shapes)
        if not are_vectors or shapes != [*pairwise(self.sizes)]:
            raise ValueError(
                f"Weights of shapes {shapes}, each (lower layer, upper layer), do not "
                f"match intercepts of shapes {bias_shapes}."
            )

    def __len__(self) -> int:
        return len(self.units)

    @property
    def sizes(self) -> list[int]:
        return [len(bias) for bias in self.biases]

    @property
    def weight_count(self) -> int:
        return sum(lower * upper for lower, upper in pairwise(self.sizes))

    def slice_layers(self, start: int, stop: int | None) -> BoltzmannMachine:
        """Return the machine that consists of the layers ``start:stop``."""
        layers = range(len(self))[start:stop]
        weights = [self.weights[layer] for layer in layers[:-1]]
        return BoltzmannMachine(
            self.backend, self.units[start:stop], weights, self.biases[start:stop]
        )

    def create_empty_states(self) -> States:
        return [ABSENT] * len(self.units)

    def get_layers(self, parity: int) -> range:
        return range(parity, len(self.units), 2)

    def compute_field(
        self,
        layer: int,
        below: Array | None,
        above: Array | None,
        bias: Array | None = None,
    ) -> Array:
        """Return the input from the given neighbors plus ``bias``, or the layer's."""
        field = self.biases[layer] if bias is None else bias
        if below is not None:
            field = self.backend.affine(below, self.weights[layer - 1], field)
        if above is not None:
            field = self.backend.affine(above, self.weights[layer].T, field)
        return field

    def compute_fields(self, states: States, parity: int) -> Fields:
        """Return the fields of the layers of one parity, given the other layers."""
        return {
            layer: self.compute_field(layer, *get_neighbors(states, layer))
            for layer in self.get_layers(parity)
        }

    def compute_mean(self, layer: int, field: Array) -> Array:
        return self.units[layer].mean(self.backend, field)

    def sample_layer(self, layer: int, mean: Array) -> Array:
        return self.units[layer].sample(self.backend, mean)

    def compute_conditional(
        self,
        layer: int,
        below: Array | None,
        above: Array | None,
        bias: Array | None = None,
        sample: bool = False,
    ) -> list[Array]:
        """Return the mean at `compute_field`, and optionally a sample, in one pass."""
        if above is not None:
            states, weights = above, self.weights[layer].T
        else:
            assert below is not None
            states, weights, below = below, self.weights[layer - 1], None
        bias = self.compute_field(layer, below, None, bias)
        units = self.units[layer]
        return units.compute_conditional(self.backend, states, weights, bias, sample)

    def resample_layers(
        self,
        states: States,
        fields: Fields,
        temper: TemperFunction | None = None,
        clamps: Clamps | None = None,
    ) -> States:
        """Resample in ``states`` the layers of ``fields``, which may be overwritten.

        Return a copy of ``states`` with those layers' means instead of their samples.
        """
        means = list(states)
        for layer, field in fields.items():
            means[layer], states[layer] = self.units[layer].sample_from_field(
                self.backend, temper(layer, field) if temper else field
            )
            if clamps and layer in clamps:
                states[layer] = clamps[layer](states[layer])
        return means

    def run_half_sweep(
        self,
        states: States,
        parity: int,
        temper: TemperFunction | None = None,
        clamps: Clamps | None = None,
    ) -> States:
        """Apply `resample_layers` to the layers of one parity, given the others."""
        if temper or clamps:
            fields = self.compute_fields(states, parity)
            return self.resample_layers(states, fields, temper, clamps)
        means = list(states)
        for layer in self.get_layers(parity):
            means[layer], states[layer] = self.compute_conditional(
                layer, *get_neighbors(states, layer), sample=True
            )
        return means

    def run_sweep(
        self,
        states: States,
        temper: TemperFunction | None = None,
        clamps: Clamps | None = None,
    ) -> States:
        """Run one block Gibbs sweep in place: the even layers, then the odd ones.

        Return the states with means for the odd layers. These estimate the model's
        statistics with less variance than samples do.
        """
        with self.backend.allow_quantization():
            self.run_half_sweep(states, EVEN, temper, clamps)
            return self.run_half_sweep(states, ODD, temper, clamps)

    def compute_log_marginal(self, states: States, fields: Fields) -> Array:
        """Return the unnormalized log p(states), in float64.

        The layers of ``fields``, which all have the same parity, are summed out.
        """
        backend, bias_terms = self.backend, []
        total: Array | float = 0.0
        for layer, units in enumerate(self.units):
            if layer in fields:
                total = total + units.log_normalizer(backend, fields[layer])
            else:
                total = total + units.log_base(backend, states[layer])
                bias = self.biases[layer][:, None]
                bias_terms.append(backend.affine(states[layer], bias)[:, 0])
        return sum(bias_terms[1:], total + bias_terms[0])
