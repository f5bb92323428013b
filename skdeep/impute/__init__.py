"""Imputation of missing values."""

from skdeep.impute._imputer import BoltzmannImputer

__all__ = ["BoltzmannImputer"]
