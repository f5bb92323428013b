"""Deep Boltzmann machines."""

from skdeep.dbm._dbm import DBM, DBMFeedForward

__all__ = ["DBM", "DBMFeedForward"]
