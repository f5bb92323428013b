"""The transformer from waveforms to whitened, binary mel spectrograms."""

from collections.abc import Iterable
from math import inf
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import svd
from sklearn.base import TransformerMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skdeep._base.callbacks import CallbackDispatcher, Metadata, route_metadata
from skdeep._base.estimator import Estimator
from skdeep._validation import AUTO, BOOLEAN, NONE, Constraints, integer, real
from skdeep.audio._endpointing import compute_word_powers
from skdeep.audio._spectrogram import (
    MelSpectrogram,
    compute_band_edges,
    convert_to_decibels,
)
from skdeep.audio._validation import iter_waveforms

# Identical training words differ only by rounding errors. These bounds prevent
# whitening from amplifying those errors, and binarization from mapping them to 1.
_MIN_VARIANCE, _BINARIZATION_THRESHOLD = 1e-6, 1e-8


class MelWordFeaturizer(TransformerMixin, Estimator):
    """Convert each recorded word to a whitened, binary mel spectrogram.

    Following section 4 of [1]_, power spectra are computed in ``n_frames`` Hamming
    windows, evenly spaced over the word, and pooled into ``n_mels`` triangular mel
    bands. The levels, in decibels relative to the word's mean, are centered on the
    training means, whitened and thresholded at 0.

    The output is invariant to gain, DC offset, sample format and, by default, zero
    padding. It does not depend on the other recordings in the batch.

    Parameters
    ----------
    sample_rate : float, default=16000
        Sample rate of all recordings, in hertz. A mismatch cannot be detected.
    n_mels : int, default=28
        Number of frequency bands, evenly spaced on HTK's mel scale.
    n_frames : int, default=28
        Number of windows per word.
    window_duration : float, default=0.02
        Window length in seconds. A shorter word is zero-padded.
    max_frequency : float or None, default=None
        Upper edge of the highest band, in hertz. None is ``sample_rate / 2``.
    trim_db : "auto", float or None, default="auto"
        Endpoint detection. "auto" removes padding and clicks, selects the segment
        above the noise floor, and subtracts stationary noise. A number crops to the
        first and last samples whose short-time power is within that many decibels
        of the peak. None uses the whole recording.
    whiten : bool, default=True
        Whether to decorrelate the levels by zero-phase (ZCA) whitening, which
        preserves each feature's position in the spectrogram.
    ridge : float, default=30
        Added to the covariance's eigenvalues before whitening, in units of their
        mean. Values near 0 whiten fully, which amplifies noise to the speech level.
    binarize : bool, default=True
        Whether to return 0 and 1. Real values suit Gaussian visible units.

    Attributes
    ----------
    band_frequencies_ : ndarray of shape (n_mels,)
        Center frequency of each band, in hertz.
    mean_ : ndarray of shape (n_mels * n_frames,)
        Mean levels of the training words.
    components_ : ndarray of shape (n_components, n_mels * n_frames)
        Principal axes of the training levels; empty if ``whiten=False``.
    gains_ : ndarray of shape (n_components,)
        Whitening scale factor of each principal axis.
    residual_gain_ : float
        Scale factor of the orthogonal complement of ``components_``.

    References
    ----------
    .. [1] G. Montavon, M. L. Braun and K.-R. Müller, "Deep Boltzmann Machines as
       Feed-Forward Hierarchies", AISTATS 2012.

    Examples
    --------
    >>> import numpy as np
    >>> from skdeep.audio import MelWordFeaturizer
    >>> low = np.sin(2 * np.pi * 300 * np.arange(4000) / 8000)
    >>> high = np.sin(2 * np.pi * 2000 * np.arange(2500) / 8000)
    >>> features = MelWordFeaturizer(sample_rate=8000).fit_transform([low, high])
    >>> features.shape, np.unique(features).tolist()
    ((2, 784), [0.0, 1.0])
    """

    _constraints: ClassVar[Constraints] = frozendict(
        sample_rate=real(1),
        n_mels=integer(1),
        n_frames=integer(1),
        window_duration=real(0, 1, "(]"),  # rejects a value in milliseconds
        max_frequency=real(1) | NONE,
        trim_db=real(0, inf, "()") | AUTO | NONE,
        whiten=BOOLEAN,
        ridge=real(0, inf, "()"),
        binarize=BOOLEAN,
    )

    def __init__(
        self,
        sample_rate: float = 16000,
        n_mels: int = 28,
        n_frames: int = 28,
        *,
        window_duration: float = 0.02,
        max_frequency: float | None = None,
        trim_db: float | Literal["auto"] | None = "auto",
        whiten: bool = True,
        ridge: float = 30,
        binarize: bool = True,
    ) -> None:
        self.sample_rate = sample_rate
        self.n_mels = n_mels
        self.n_frames = n_frames
        self.window_duration = window_duration
        self.max_frequency = max_frequency
        self.trim_db = trim_db
        self.whiten = whiten
        self.ridge = ridge
        self.binarize = binarize

    def fit(self, X: Iterable[ArrayLike], y: object = None, **params: object) -> Self:
        """Estimate the mean and the whitening transform of the levels.

        Parameters
        ----------
        X : iterable of array-like
            One waveform per word: integers or floats, of any length. Each has shape
            (n_samples,), or is two-dimensional with its channels on the shorter axis.
            An array of two rows is rejected, since it could be one stereo recording.
        y : None
            Ignored.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        self : MelWordFeaturizer
        """
        self._fit(X, params)
        return self

    def fit_transform(
        self, X: Iterable[ArrayLike], y: object = None, **params: object
    ) -> NDArray:
        """Fit and transform in a single pass over ``X``.

        Parameters
        ----------
        X : iterable of array-like
            One waveform per word, as for :meth:`fit`.
        y : None
            Ignored.
        **params
            Metadata to route to the callbacks.

        Returns
        -------
        features : ndarray of shape (n_words, n_mels * n_frames)
            See :meth:`transform`.
        """
        return self._transform_levels(self._fit(X, params))

    def transform(self, X: Iterable[ArrayLike]) -> NDArray:
        """Convert each waveform to a feature vector.

        Parameters
        ----------
        X : iterable of array-like
            One waveform per word, as for :meth:`fit`.

        Returns
        -------
        features : ndarray of shape (n_words, n_mels * n_frames), dtype float32
            ``features[i].reshape(n_mels, n_frames)`` has the lowest band first.
        """
        check_is_fitted(self)
        return self._transform_levels(self._compute_levels(X))

    def get_feature_names_out(self, input_features: object = None) -> NDArray:
        """Return the output feature names.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        names : ndarray of str objects
            ``"mel0_frame0"``, ``"mel0_frame1"`` and so on.
        """
        check_is_fitted(self)
        indices = np.ndindex(self.n_mels, self.n_frames)
        return np.array([f"mel{mel}_frame{frame}" for mel, frame in indices], object)

    def _fit(self, X: Iterable[ArrayLike], metadata: Metadata) -> NDArray:
        with self._atomic_fit():
            routed = route_metadata(self, "fit", metadata)
            return self._run_fit_tasks(X, CallbackDispatcher(self, X, None, routed))

    @with_callbacks
    def _run_fit_tasks(
        self, X: Iterable[ArrayLike], dispatcher: CallbackDispatcher
    ) -> NDArray:
        with dispatcher.run_root_task(2):
            with dispatcher.run_task("spectrograms"):
                levels = self._compute_levels(X)
            with dispatcher.run_task("whitening"):
                self.band_frequencies_ = self._compute_band_edges()[1:-1]
                self.mean_ = levels.mean(axis=0)
                self.components_ = np.empty((0, len(self.mean_)))
                self.gains_, self.residual_gain_ = np.empty(0), 1.0
                if self.whiten:
                    self._fit_whitening(levels - self.mean_)
        return levels

    def _fit_whitening(self, centered: NDArray) -> None:
        _, singular_values, self.components_ = svd(centered, full_matrices=False)
        variances = np.append(singular_values**2 / len(centered), 0)
        mean_variance = max(variances.sum() / centered.shape[1], _MIN_VARIANCE)
        # The numerator scales a component of mean variance to unit variance.
        gains = np.sqrt((1 + self.ridge) / (variances + self.ridge * mean_variance))
        self.gains_, self.residual_gain_ = gains[:-1], float(gains[-1])

    def _compute_band_edges(self) -> NDArray:
        nyquist = self.sample_rate / 2
        if self.max_frequency is not None and self.max_frequency > nyquist:
            raise ValueError(
                f"max_frequency={self.max_frequency} exceeds {nyquist:g}, the Nyquist "
                f"frequency of sample_rate={self.sample_rate}."
            )
        return compute_band_edges(self.n_mels, self.max_frequency or nyquist)

    def _compute_levels(self, X: Iterable[ArrayLike]) -> NDArray:
        edges = self._compute_band_edges()
        spectrogram = MelSpectrogram(edges, self.sample_rate, self.window_duration)
        powers = (
            compute_word_powers(channels, spectrogram, self.n_frames, self.trim_db)
            for channels in iter_waveforms(X)
        )
        return np.array([convert_to_decibels(word).ravel() for word in powers])

    def _transform_levels(self, levels: NDArray) -> NDArray:
        features = np.empty(levels.shape, np.float32)
        gain_offsets = self.gains_ - self.residual_gain_
        # Row by row, because the rounding of a matrix product depends on the batch
        # size, and binarization could turn that difference into a flipped bit.
        for row, word in zip(features, levels, strict=True):
            centered = word - self.mean_
            coefficients = gain_offsets * (self.components_ @ centered)
            whitened = self.residual_gain_ * centered + coefficients @ self.components_
            row[:] = whitened > _BINARIZATION_THRESHOLD if self.binarize else whitened
        return features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags
