"""Rectified Gaussian hidden units."""

from math import pi, sqrt
from typing import override

from skdeep._backends import Array, Backend
from skdeep.units._base import Units
from skdeep.units._distributions import Gaussian

# Below this field the closed forms suffer from cancellation, and series replace them.
_TAIL_FIELD = -6.0
_NEWTON_STEP_COUNT = 4
_EPSILON = 1e-6


class Rectified(Units):
    """A Gaussian of unit variance around the field, truncated below at zero.

    For a large field its mean is that of a rectified linear unit. Unlike that of a
    noisy rectified linear unit, its free energy is exact.
    """

    low, can_encode_columns = 0.0, False

    def _compute_moments(self, backend: Backend, field: Array) -> tuple[Array, Array]:
        """Return the mean and the variance."""
        xp = backend.xp
        body, tail = (
            xp.clip(field, _TAIL_FIELD, None),
            -xp.clip(field, None, _TAIL_FIELD),
        )
        scaled_erfc = backend.special.erfcx(xp.clip(body, None, 8.0) * -sqrt(0.5))
        inverse_mills_ratio = sqrt(2 / pi) / scaled_erfc
        mean = body + inverse_mills_ratio
        # Laplace's continued fraction for the Mills ratio.
        fraction = tail + 3 / (tail + 4 / (tail + 5 / (tail + 6 / (tail + 1))))
        tail_mean = 1 / (tail + 2 / fraction)
        tail_variance = tail_mean * (2 / fraction - tail_mean)
        is_body = field > _TAIL_FIELD
        variance = xp.where(is_body, 1 - inverse_mills_ratio * mean, tail_variance)
        return xp.where(is_body, mean, tail_mean), variance

    def mean(self, backend: Backend, field: Array) -> Array:
        return self._compute_moments(backend, field)[0]

    def field(self, backend: Backend, mean: Array) -> Array:
        mean = backend.xp.clip(mean, _EPSILON, None)
        field = mean - 1 / mean
        for _ in range(_NEWTON_STEP_COUNT):
            current_mean, slope = self._compute_moments(backend, field)
            field += (mean - current_mean) / slope
        return field

    def variance(self, backend: Backend, mean: Array) -> Array:
        return self._compute_moments(backend, self.field(backend, mean))[1]

    def _sample_inverse_cdf(self, backend: Backend, field: Array) -> Array:
        """Invert the distribution function, which is nearly exponential in the tail."""
        xp, special = backend.xp, backend.special
        uniforms = xp.clip(backend.sample_uniform(*field.shape), _EPSILON, 1 - _EPSILON)
        body, tail = (
            xp.clip(field, _TAIL_FIELD, None),
            -xp.clip(field, None, _TAIL_FIELD),
        )
        exact = xp.clip(body - special.ndtri(uniforms * special.ndtr(body)), 0, None)
        rate = tail + 1 / tail
        denominator = xp.sqrt(rate * rate - 2 * xp.log(uniforms)) + rate
        return xp.where(field > _TAIL_FIELD, exact, -2 * xp.log(uniforms) / denominator)

    def sample(self, backend: Backend, mean: Array) -> Array:
        return self._sample_inverse_cdf(backend, self.field(backend, mean))

    @override
    def sample_from_field(self, backend: Backend, field: Array) -> list[Array]:
        return [self.mean(backend, field), self._sample_inverse_cdf(backend, field)]

    def log_normalizer(self, backend: Backend, field: Array) -> Array:
        xp = backend.xp
        tail = backend.special.erfcx(xp.abs(field) * sqrt(0.5)) / 2
        half_square = field * field / 2
        positive = half_square + xp.log1p(-tail * xp.exp(-xp.clip(half_square, 0, 60)))
        return backend.sum_rows(xp.where(field > 0, positive, xp.log(tail)))

    log_base = Gaussian.log_base  # type: ignore[assignment]
