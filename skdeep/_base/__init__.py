"""The base classes and mixins of the estimators."""
