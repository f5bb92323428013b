"""Convert recordings of spoken words to fixed-length binary feature vectors."""

from skdeep.audio._featurizer import MelWordFeaturizer

__all__ = ["MelWordFeaturizer"]

MelWordFeaturizer.__module__ = __name__  # the path that saved models record
