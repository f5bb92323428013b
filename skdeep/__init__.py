"""Fast Boltzmann machines and layer-wise kernel analysis for scikit-learn."""

from skdeep import audio, export, likelihood, plotting, units
from skdeep.analysis import LayerwiseKernelAnalyzer
from skdeep.dbm import DBM, DBMFeedForward
from skdeep.dbn import DBN, DBNAutoencoder, DBNClassifier, DBNRegressor
from skdeep.impute import BoltzmannImputer
from skdeep.rbm import RBM, BernoulliRBM, GaussianRBM, RBMClassifier

__version__ = "0.4.0"
__all__ = [
    "DBM",
    "DBN",
    "RBM",
    "BernoulliRBM",
    "BoltzmannImputer",
    "DBMFeedForward",
    "DBNAutoencoder",
    "DBNClassifier",
    "DBNRegressor",
    "GaussianRBM",
    "LayerwiseKernelAnalyzer",
    "RBMClassifier",
    "audio",
    "export",
    "likelihood",
    "plotting",
    "units",
]

# pickle and skops record a class by its __module__. Saved models and lists of trusted
# types must name the public path, which does not change when the source file moves.
for _name in __all__:
    if isinstance(_value := globals()[_name], type):
        _value.__module__ = __name__
