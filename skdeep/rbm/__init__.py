"""Restricted Boltzmann machines."""

from skdeep.rbm._classifier import RBMClassifier
from skdeep.rbm._rbm import BernoulliRBM, GaussianRBM
from skdeep.rbm._table_rbm import RBM

__all__ = ["RBM", "BernoulliRBM", "GaussianRBM", "RBMClassifier"]
