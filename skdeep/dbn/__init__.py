"""Deep belief networks, and feed-forward networks that are pretrained as one."""

from skdeep.dbn._autoencoder import DBNAutoencoder
from skdeep.dbn._classifier import DBNClassifier
from skdeep.dbn._dbn import DBN
from skdeep.dbn._regressor import DBNRegressor

__all__ = ["DBN", "DBNAutoencoder", "DBNClassifier", "DBNRegressor"]
