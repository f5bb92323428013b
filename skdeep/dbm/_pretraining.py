"""Initialize a DBM from greedily pretrained RBMs."""

from copy import replace

import numpy as np

from skdeep._model.boltzmann_machine import Parameters
from skdeep._training.stages import stack_parameters
from skdeep._training.state import LikelihoodState, Stage, Status

# A hidden layer of a DBM receives input from both sides. The weights of the RBMs above
# the first are scaled by this factor, so that its prior is not counted twice.
UPPER_WEIGHT_SCALE = 0.5


def get_joint_stage(stages: list[Stage]) -> Stage:
    """Return the last stage; until it has started, with the weights of the RBMs."""
    *rbms, joint = stages
    if joint.status is not Status.PENDING:
        return joint
    stacked = stack_parameters(rbms)
    states = [rbm.likelihood for rbm in rbms if rbm.likelihood]
    if len(states) < len(rbms):
        return replace(joint, parameters=stacked)
    means = [states[0].means[0], *(state.means[1] for state in states)]
    weights, biases = list(stacked.weights), list(stacked.biases)
    # The biases keep each layer's field unchanged where its neighbors have their means.
    for layer in range(1, len(rbms)):
        weights[layer] = UPPER_WEIGHT_SCALE * weights[layer]
        removed = stacked.weights[layer] - weights[layer]
        top_down = np.einsum("ij,j", weights[layer], means[layer + 1])
        biases[layer] = biases[layer] - top_down
        biases[layer + 1] = biases[layer + 1] + np.einsum("i,ij", means[layer], removed)
    state = LikelihoodState(
        means,
        states[0].offsets[:1] + means[1:],
        inverse_noise_scale=states[0].inverse_noise_scale,
        code_weights=stacked.weights if len(rbms) > 1 else [],
        code_biases=stacked.biases if len(rbms) > 1 else [],
    )
    parameters = Parameters(stacked.units, weights, biases)
    return replace(joint, parameters=parameters, likelihood=state)
