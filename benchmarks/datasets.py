"""Load the benchmark data sets from a directory of ``.npz`` files, or from OpenML."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import fetch_openml, load_digits, load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.model_selection import train_test_split
lazy import pandas as pd

DataDirectory = str | Path | None

_MNIST_TRAINING_ROWS = 60_000
_TEST_STRIP_WIDTH = 100  # in pixels; each photograph is 640 wide


def load_mnist(directory: DataDirectory) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Load MNIST's handwritten digits, in their original order.

    Parameters
    ----------
    directory : path or None
        Location of ``mnist.npz``. If it is absent, MNIST is fetched from OpenML.

    Returns
    -------
    X_train : ndarray of shape (60000, 784)
        Pixels from 0 to 255, as uint8.
    y_train : ndarray of shape (60000,)
    X_test : ndarray of shape (10000, 784)
    y_test : ndarray of shape (10000,)
    """
    if arrays := _read_arrays(directory, "mnist.npz"):
        return arrays["X_train"], arrays["y_train"], arrays["X_test"], arrays["y_test"]
    X, y = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    X_train, X_test = np.split(X.astype(np.uint8), [_MNIST_TRAINING_ROWS])
    y_train, y_test = np.split(y.astype(np.int64), [_MNIST_TRAINING_ROWS])
    return X_train, y_train, X_test, y_test


def load_binary_mnist(
    directory: DataDirectory, n_rows: int | None = None, n_test_rows: int | None = None
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the first rows of MNIST, thresholded at 127, as float32."""
    X, y, X_test, y_test = load_mnist(directory)
    X, X_test = (
        (rows > 127).astype(np.float32) for rows in (X[:n_rows], X_test[:n_test_rows])
    )
    return X, y[:n_rows], X_test, y_test[:n_test_rows]


def load_small_digits() -> list[NDArray]:
    """Return X, y, X_test and y_test of scikit-learn's 8x8 digits, scaled to [0, 1]."""
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0, stratify=y)
    return [X, y, X_test, y_test]


def load_photo_patches(n_rows: int, n_test_rows: int) -> tuple[NDArray, NDArray]:
    """Return grayscale 28 x 28 patches of scikit-learn's sample images, as float32.

    Pixels are in [0, 1], and almost all are nonzero. The test patches come from a strip
    on the right that overlaps no training patch.
    """
    images = np.mean(load_sample_images().images, axis=-1, dtype=np.float32) / 255
    train_regions, test_regions = np.split(images, [-_TEST_STRIP_WIDTH], axis=-1)

    def extract_patches(regions: NDArray, count: int) -> NDArray:
        patches = [
            extract_patches_2d(region, (28, 28), max_patches=count, random_state=0)
            for region in regions
        ]
        rows = np.concatenate(patches).reshape(-1, 28 * 28)
        return np.random.default_rng(0).permutation(rows)[:count].copy()

    return extract_patches(train_regions, n_rows), extract_patches(
        test_regions, n_test_rows
    )


def load_characters(directory: DataDirectory) -> tuple[NDArray, NDArray]:
    """Load 380 shuffled EMNIST images of each digit and capital letter.

    Parameters
    ----------
    directory : path or None
        Location of ``characters.npz``.

    Returns
    -------
    X : ndarray of shape (13680, 784)
        Images of 28 x 28 pixels from 0 to 255, as uint8.
    y : ndarray of shape (13680,)
        0-9 for the digits, 10-35 for A-Z.
    """
    arrays = require_arrays(
        directory,
        "characters.npz",
        source="EMNIST ByClass from "
        "https://www.nist.gov/itl/products-and-services/emnist-dataset",
        contents="X (380 upright images of each of 0-9 and A-Z, shuffled, as uint8 "
        "rows of 784 pixels) and y (0-35)",
    )
    return arrays["X"], arrays["y"]


def load_alphadigits(directory: DataDirectory) -> tuple[NDArray, NDArray]:
    """Load the Binary Alphadigits, sorted by class.

    Parameters
    ----------
    directory : path or None
        Location of ``alphadigits.npz``.

    Returns
    -------
    X : ndarray of shape (1404, 320)
        Images of 20 x 16 pixels, 0 or 1, as uint8.
    y : ndarray of shape (1404,)
        0-9 for the digits, 10-35 for A-Z.
    """
    arrays = require_arrays(
        directory,
        "alphadigits.npz",
        source="Binary Alphadigits from https://cs.nyu.edu/~roweis/data.html",
        contents="X (uint8 rows of 320 pixels, 0 or 1) and y (0-35)",
    )
    return arrays["X"], arrays["y"]


def load_spoken_digits(
    directory: DataDirectory,
) -> tuple[list[NDArray], NDArray, NDArray, int]:
    """Load the Free Spoken Digit Dataset, sorted by digit, speaker and take.

    Parameters
    ----------
    directory : path or None
        Location of ``spoken_digits.npz``.

    Returns
    -------
    waveforms : list of 3000 ndarrays
        Mono int16 recordings of different lengths.
    y : ndarray of shape (3000,)
        The digit spoken.
    speakers : ndarray of shape (3000,)
        The name of each recording's speaker.
    sample_rate : int
        In hertz.
    """
    arrays = require_arrays(
        directory,
        "spoken_digits.npz",
        source="the Free Spoken Digit Dataset from "
        "https://github.com/Jakobovski/free-spoken-digit-dataset",
        contents="audio (the int16 recordings, concatenated), offsets (recording i is "
        "audio[offsets[i]:offsets[i + 1]]), y (0-9), speaker and sample_rate",
    )
    waveforms = np.split(arrays["audio"], arrays["offsets"][1:-1])
    return waveforms, arrays["y"], arrays["speaker"], int(arrays["sample_rate"])


def make_prototypes() -> tuple[NDArray, NDArray]:
    """Return training and test copies of 12 random rows, with 3% of bits flipped."""
    rng = np.random.default_rng(0)
    rows = (rng.random((12, 600)) < 0.3)[rng.integers(12, size=4000)]
    rows ^= rng.random(rows.shape) < 0.03
    return rows[:2000], rows[2000:]


def load_binary_table(directory: DataDirectory, name: str) -> tuple[NDArray, NDArray]:
    """Load the training and test rows of a density estimation benchmark."""
    source = "https://github.com/arranger1044/DEBD"
    if name.startswith("caltech"):
        source = "split 1 of Marlin et al. (2010)"
    arrays = require_arrays(
        directory,
        f"{name}.npz",
        source=f"{name} from {source}",
        contents="X_train and X_test (rows of 0 and 1)",
    )
    return arrays["X_train"], arrays["X_test"]


def load_census_bits(directory: DataDirectory) -> tuple[NDArray, NDArray]:
    """Return 5000 training and 10,000 test rows of the Adult census, one-hot encoded.

    Numeric columns are binned into quintiles; the two capital columns are split at 0.
    """
    table = pd.read_csv(Path(directory or "", "adult.csv.gz")).drop(columns="income")
    for name in table.select_dtypes("number"):
        values = table[name]
        bins = (
            values > 0 if "capital" in name else pd.qcut(values, 5, duplicates="drop")
        )
        table[name] = bins.astype(str)
    X = pd.get_dummies(table.sample(frac=1, random_state=0)).to_numpy()
    return X[:5000], X[7000:17000]


def load_silhouettes(directory: DataDirectory, n_rows: int) -> tuple[NDArray, ...]:
    """Load X, y, X_test and y_test of Caltech 101, with ``n_rows`` training rows."""
    arrays = require_arrays(
        directory,
        "caltech101_silhouettes.npz",
        source="the Caltech 101 silhouettes, split 1 of Marlin et al. (2010)",
        contents="X_train, y_train, X_test and y_test",
    )
    indices = np.random.default_rng(0).permutation(len(arrays["y_train"]))[:n_rows]
    X, y = arrays["X_train"][indices], arrays["y_train"][indices]
    return X, y, arrays["X_test"], arrays["y_test"]


def load_objects(directory: DataDirectory) -> tuple[NDArray, ...]:
    """Load COIL-20 in [0, 1]; the last 90 degrees of each object are the test set."""
    arrays = require_arrays(
        directory,
        "objects.npz",
        source="COIL-20 (Nene, Nayar and Murase 1996)",
        contents="X (32 x 32 pixels from 0 to 255; 72 ordered views per object) and y",
    )
    X, y = arrays["X"] / np.float32(255), arrays["y"]
    is_test = np.arange(len(X)) % 72 >= 54
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def load_genomes(directory: DataDirectory) -> tuple[NDArray, NDArray]:
    """Load training and test rows of 805 sites from the 1000 Genomes Project."""
    arrays = require_arrays(
        directory,
        "genomes_805.npz",
        source="the sites of Yelmen et al. (2021), with the split of "
        "https://github.com/sriramlab/GPC",
        contents="X (5008 rows of 0 and 1) and is_test",
    )
    return arrays["X"][~arrays["is_test"]], arrays["X"][arrays["is_test"]]


def _read_arrays(directory: DataDirectory, name: str) -> dict[str, NDArray]:
    """Return the arrays of a file, or an empty dict if it does not exist."""
    if directory is None or not Path(directory, name).is_file():
        return {}
    with np.load(Path(directory, name)) as archive:
        return dict(archive)


def require_arrays(
    directory: DataDirectory, name: str, *, source: str, contents: str
) -> dict[str, NDArray]:
    """Return the arrays of a file, or exit with instructions for creating it."""
    if arrays := _read_arrays(directory, name):
        return arrays
    raise SystemExit(
        f"{Path(directory or '', name)} was not found: download {source}, save it as "
        f"{name} with the arrays {contents}, and pass its directory as --data."
    )
