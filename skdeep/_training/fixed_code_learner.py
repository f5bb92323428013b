"""Train a DBM around the fixed codes of the RBMs that pretrained it.

Maximum likelihood alone leaves the upper layers nearly constant, since the first
hidden layer can model most data by itself. Here the data-dependent statistics of the
even hidden layers stay close to the RBMs' activations, the codes. The odd layers learn
to model the input and the codes together.
"""

from typing import override

from skdeep._backends import Array
from skdeep._model.boltzmann_machine import (
    EVEN,
    ODD,
    BoltzmannMachine,
    States,
    get_neighbors,
)
from skdeep._model.mean_field import propagate_up
from skdeep._training.likelihood_learner import LikelihoodLearner
from skdeep._training.state import LikelihoodState

CODE_WEIGHT = 0.1  # in an even layer's mean; its mean-field update has the remainder


class FixedCodeLearner(LikelihoodLearner):
    """Runs mean field from the codes, and mixes them into the even layers."""

    @override
    def set_state(self, state: LikelihoodState) -> None:
        super().set_state(state)
        self.code_network = BoltzmannMachine(
            self.backend, self.machine.units, state.code_weights, state.code_biases
        )

    @override
    def infer_hidden(self, visible: Array) -> States:
        machine, codes = self.machine, propagate_up([self.code_network], visible)
        states, bottom_up = list(codes), machine.compute_field(1, visible, None)
        for step in range(self.config.n_mean_field_steps):
            for layer in machine.get_layers(EVEN)[1:] if step else ():
                mean = machine.compute_conditional(
                    layer, *get_neighbors(states, layer)
                )[0]
                states[layer] = mean + CODE_WEIGHT * (codes[layer] - mean)
            states[1] = machine.compute_conditional(1, None, states[2], bottom_up)[0]
            for layer in machine.get_layers(ODD)[1:]:
                states[layer] = machine.compute_conditional(
                    layer, *get_neighbors(states, layer)
                )[0]
        return states
