"""Validate the analyzer's input X, and encode it as layer 0."""

from typing import Any

from numpy.typing import NDArray
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import validate_data

from skdeep._preprocessing.cells import as_frame
from skdeep._preprocessing.sample_weight import check_sample_weight
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._preprocessing.validation import check_column_names
from skdeep._typing import Matrix
from skdeep.analysis import _table
from skdeep.analysis._arrays import convert_tensor
from skdeep.analysis._extraction.torch import data_loading
from skdeep.analysis._extraction.torch.batches import Batches


class InputMixin:
    """Accept every input that the wrapped ``estimator`` accepts."""

    estimator: Any
    max_samples: int | None
    n_repeats: int
    _seed: int

    def _read_input(
        self,
        X: Any,
        y: Any,
        weights: Any = None,
        *,
        reset: bool,
        keep_all: bool = False,
    ) -> tuple[Any, Any, NDArray | None, NDArray | None]:
        """Return the model's input, y, the weights, and a loader's kept row indices."""
        weights = convert_tensor(weights)
        if not data_loading.is_batch_source(self.estimator, X):
            X = data_loading.ensure_batch_first(self.estimator, X, y)
            X = self._validate_array(convert_tensor(X), reset=reset)
            return (
                X,
                y,
                None if weights is None else check_sample_weight(weights, X),
                None,
            )
        if reset:
            vars(self).update(_encoder=TableEncoder(), _column_moments=None)
            for name in ("n_features_in_", "feature_names_in_"):
                vars(self).pop(name, None)
        max_samples = None if keep_all else self.max_samples
        min_rows = max_samples and max_samples * self.n_repeats
        return data_loading.load_batches(
            self.estimator, X, y, weights, min_rows, self._seed
        )

    def _validate_array(self, X: Any, *, reset: bool) -> Any:
        if (table := _table.to_table(X)) is None:
            X = validate_data(
                self,
                _table.fill_masked_with_nan(X),
                reset=reset,
                accept_sparse="csr",
                allow_nd=True,
                ensure_all_finite="allow-nan",
            )
        else:
            # The model may require the categories, or select columns by name.
            X = validate_data(self, table, reset=reset, skip_check_array=True)
        if reset:
            self._encoder = TableEncoder.from_table(X)
            allow_nan = get_tags(self).input_tags.allow_nan
            self._column_moments = _table.compute_moments(X, self._encoder, allow_nan)
        else:
            check_column_names(as_frame(X), self._encoder)
        return X

    def _encode_input(self, X: Any) -> Matrix:
        if isinstance(X, Batches):
            return X.concatenate_main_input()
        return _table.encode_table(X, self._encoder, self._column_moments)

    def _get_model_tags(self) -> Tags | None:
        has_tags = hasattr(self.estimator, "__sklearn_tags__")
        return get_tags(self.estimator) if has_tags else None

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), self._get_model_tags()  # type: ignore[misc]
        tags.input_tags.sparse = inner is None or inner.input_tags.sparse
        tags.input_tags.allow_nan = inner is None or inner.input_tags.allow_nan
        tags.target_tags.required = inner is not None and inner.target_tags.required
        return tags
