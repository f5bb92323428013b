"""Build machines and learners in float64, with all optional features disabled."""

import numpy as np

from skdeep._backends import Backend
from skdeep._base.model import get_fitted_model
from skdeep._model.boltzmann_machine import BoltzmannMachine
from skdeep._training.config import GradientConfig
from skdeep._training.state import LikelihoodState
from skdeep.units._registry import UNITS

from .enumeration import draw_parameters

BASE_CONFIG = {
    "momentum": 0.0,
    "algorithm": "pcd",
    "n_gibbs_steps": 1,
    "n_chains": 5,
    "n_temperatures": 2,
    "n_mean_field_steps": 2,
    "sample_visible": "chains",
    "center": False,
    "damping": None,
    "penalty": "l2",
    "sparsity_strength": 1.0,
    "sparsity_target": None,
    "initial_activity": 0.5,
    "is_incremental": False,
    "uses_sampled_statistics": False,
    "learns_noise_scale": False,
    "has_missing_values": False,
}


def create_random_machine(unit_types, sizes, scale=1.0):
    backend = Backend(np.float64)
    backend.seed(0)
    units = [UNITS[name] for name in unit_types]
    return BoltzmannMachine(backend, units, *draw_parameters(sizes, scale))


def extract_machine(model, dtype=np.float64):
    """Return the only machine of an RBM or a DBM, on a seeded backend."""
    (machine,) = get_fitted_model(model).create_stack(dtype)
    machine.backend.seed(0)
    return machine


def create_learner(cls, machine, *objective_weights, **options):
    """Return an initialized learner whose running means are random."""
    learner = cls(machine, GradientConfig(**BASE_CONFIG | options), *objective_weights)
    rng = np.random.default_rng(1)
    means = [rng.uniform(0.2, 0.8, size) for size in machine.sizes]
    learner.set_state(LikelihoodState(means))
    return learner


def flatten_arrays(arrays):
    return np.concatenate([np.ravel(values) for values in arrays])
