"""Score the mel featurizer with a linear probe on the spoken digits."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.fft import irfft, rfft, rfftfreq
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from benchmarks import datasets
from benchmarks.command import print_header, print_row, run_benchmark
from skdeep.audio import MelWordFeaturizer

SAMPLE_RATE = 8000
FEATURIZER_PARAMS: list[dict[str, Any]] = [
    {},
    {"whiten": False},
    {"ridge": 1e-4},
    {"trim_db": 20},
    {"trim_db": None},
]


def add_padding(word: NDArray, rng: Generator) -> NDArray:
    """Add 0.1 to 0.5 s of zeros at each end."""
    return np.pad(word, rng.integers(SAMPLE_RATE // 10, SAMPLE_RATE // 2, 2))


def add_distant_click(word: NDArray, rng: Generator) -> NDArray:
    """Add 5 ms of noise at half the word's peak, half a second before or after it."""
    parts = [word, np.zeros(SAMPLE_RATE // 2), _make_click(word, rng) / 2]
    return np.concatenate(parts[:: rng.choice([1, -1])])


def add_scattered_clicks(word: NDArray, rng: Generator) -> NDArray:
    """Add pauses, and three clicks at random positions with the word's peak level."""
    recording = add_padding(word, rng)
    for click in [_make_click(word, rng) for _ in range(3)]:
        start = rng.integers(len(recording) - len(click))
        recording[start : start + len(click)] += click
    return recording


def add_noise(
    word: NDArray, rng: Generator, snr_db: float, slope: float = 0
) -> NDArray:
    """Add pauses, and noise whose power falls as ``frequency ** -slope`` from 20 Hz."""
    recording = add_padding(word, rng)
    frequencies = np.maximum(rfftfreq(len(recording), 1 / SAMPLE_RATE), 20)
    spectrum = rfft(rng.normal(size=len(recording))) / frequencies ** (slope / 2)
    return recording + _scale_to_snr(word, snr_db, irfft(spectrum, len(recording)))


def add_hum(word: NDArray, rng: Generator, snr_db: float) -> NDArray:
    """Add pauses, and seven harmonics of 50 or 60 Hz."""
    recording, harmonics = add_padding(word, rng), np.arange(1, 8)
    cycles = np.outer(
        np.arange(len(recording)) / SAMPLE_RATE, rng.choice([50, 60]) * harmonics
    )
    hum = np.sin(2 * np.pi * (cycles + rng.random(7))) @ (1 / harmonics)
    return recording + _scale_to_snr(word, snr_db, hum)


def add_all_corruptions(word: NDArray, rng: Generator) -> NDArray:
    """Add white noise at 15 dB SNR, a DC offset, a distant click and padding."""
    return add_padding(
        add_distant_click(add_noise(word, rng, 15) + word.std(), rng), rng
    )


def _make_click(word: NDArray, rng: Generator) -> NDArray:
    return rng.uniform(-1, 1, SAMPLE_RATE // 200) * np.abs(word).max()


def _scale_to_snr(word: NDArray, snr_db: float, noise: NDArray) -> NDArray:
    return noise * word.std() / noise.std() * 10 ** (-snr_db / 20)


CORRUPTIONS: dict[str, Callable[[NDArray, Generator], NDArray]] = {
    "Clean": lambda word, _: word,
    "Zero padding": add_padding,
    "A click half a second away": add_distant_click,
    "Three clicks anywhere": add_scattered_clicks,
    "Hum, 10 dB SNR": partial(add_hum, snr_db=10),
    "White noise, 15 dB SNR": partial(add_noise, snr_db=15),
    "White noise, 10 dB SNR": partial(add_noise, snr_db=10),
    "Pink noise, 10 dB SNR": partial(add_noise, snr_db=10, slope=1),
    "Noise, offset, click and padding": add_all_corruptions,
}


def compare_settings(options: Namespace) -> None:
    """Print the probe's validation, unseen-speaker and test accuracy."""
    words, y, speakers, take = _load_recordings(options)
    is_development = take >= 5  # the others are the official test set

    def compute_accuracy(params: dict, train: NDArray, test: NDArray) -> float:
        return (
            _build_probe(params).fit(words[train], y[train]).score(words[test], y[test])
        )

    print_header(
        "Accuracy of a logistic regression on the features.",
        *("Settings", "Validation", "Unseen speaker", "Test"),
    )
    speaker_masks = [speakers == name for name in np.unique(speakers)]
    for params in FEATURIZER_PARAMS[: 1 if options.quick else None]:
        scores = [
            compute_accuracy(params, take >= 15, is_development & (take < 15)),
            np.mean(
                [
                    compute_accuracy(
                        params, is_development & ~mask, is_development & mask
                    )
                    for mask in speaker_masks
                ]
            ),
            compute_accuracy(params, is_development, ~is_development),
        ]
        name = ", ".join(f"{key}={value}" for key, value in params.items())
        print_row(name or "defaults", *(f"{score:.1%}" for score in scores))


def compare_corruptions(options: Namespace) -> None:
    """Print the probe's accuracy on recordings with clicks, hum, noise or padding."""
    words, y, _, take = _load_recordings(options)
    train, test = take >= 30, take < 15
    print_header(
        "Accuracy on corrupted recordings, after clean or matched training.",
        *("Recordings", "Clean training"),
        *("Matched training", "Clean training, trim_db=20"),
    )
    default_probe, threshold_probe = (
        _build_probe(params).fit(words[train], y[train])
        for params in ({}, {"trim_db": 20})
    )
    for name, corrupt in CORRUPTIONS.items():
        rng = np.random.default_rng(0)
        corrupted_train, corrupted_test = (
            [corrupt(word.astype(float), rng) for word in words[rows]]
            for rows in (train, test)
        )
        probes = (
            default_probe,
            _build_probe({}).fit(corrupted_train, y[train]),
            threshold_probe,
        )
        print_row(
            name, *(f"{probe.score(corrupted_test, y[test]):.1%}" for probe in probes)
        )


def _load_recordings(options: Namespace) -> list[NDArray]:
    """Return the recordings, their digits, their speakers and their takes."""
    waveforms, y, speakers, _ = datasets.load_spoken_digits(options.data)
    columns = np.array(waveforms, dtype=object), y, speakers, np.arange(len(y)) % 50
    return [column[:: 30 if options.quick else 1] for column in columns]


def _build_probe(params: dict[str, Any]) -> Pipeline:
    featurizer = MelWordFeaturizer(SAMPLE_RATE, **params)
    return make_pipeline(featurizer, LogisticRegression(max_iter=1000))


if __name__ == "__main__":
    run_benchmark(
        __doc__, {"settings": compare_settings, "disturbances": compare_corruptions}
    )
