"""The saved format of a `TableEncoder`."""

from skdeep._preprocessing.column_codes import CategoricalCode, ColumnCode, OrderedCode
from skdeep._preprocessing.expansion import Expansion
from skdeep._preprocessing.marginals import Marginals
from skdeep._preprocessing.missingness import MissingnessFactor
from skdeep._preprocessing.rules import OneHotRule, OrderRule, SupportRule
from skdeep._preprocessing.schema import Column
from skdeep._preprocessing.statistics import ColumnStatistics
from skdeep._preprocessing.table_encoder import TableEncoder
from skdeep._serialization.migrations import Saved

_PLAIN_KEYS = (
    "library",
    "types",
    "row_count",
    "outlier_bounds",
    "has_clipped_tails",
    "fill_values",
    "rating_range",
)
_ORDERED_CODE_KEYS = (
    "cuts",
    "is_ramp",
    "positions",
    "values",
    "training_means",
    "row_counts",
    "grid",
)
_RULE_CLASSES = frozendict(support=SupportRule, order=OrderRule, one_hot=OneHotRule)
_RULE_NAMES = frozendict((cls, name) for name, cls in _RULE_CLASSES.items())


def serialize_encoder(encoder: TableEncoder) -> Saved:
    columns = [column._asdict() for column in encoder.columns or []]
    return {key: getattr(encoder, key) for key in _PLAIN_KEYS} | {
        "columns": columns or None,
        "codes": encoder.expansion and [*map(_serialize_code, encoder.expansion.codes)],
        "marginals": encoder.marginals and encoder.marginals._asdict(),
        "statistics": encoder.statistics and encoder.statistics._asdict(),
        "rules": [[_RULE_NAMES[type(rule)], rule._asdict()] for rule in encoder.rules],
        "missingness": [factor._asdict() for factor in encoder.missingness],
    }


def deserialize_encoder(saved: Saved) -> TableEncoder:
    columns, codes = saved["columns"], saved["codes"]
    return TableEncoder(
        columns=columns and [Column(**column) for column in columns],
        expansion=codes and Expansion([*map(_deserialize_code, codes)]),
        marginals=saved["marginals"] and Marginals(**saved["marginals"]),
        statistics=saved["statistics"] and ColumnStatistics(**saved["statistics"]),
        rules=[_RULE_CLASSES[name](**fields) for name, fields in saved["rules"]],
        missingness=[MissingnessFactor(**factor) for factor in saved["missingness"]],
        **{key: saved[key] for key in _PLAIN_KEYS},
    )


def _serialize_code(code: ColumnCode | None) -> Saved | None:
    if isinstance(code, OrderedCode):
        return {key: getattr(code, key) for key in _ORDERED_CODE_KEYS}
    return None if code is None else {"values": code.values}


def _deserialize_code(saved: Saved | None) -> ColumnCode | None:
    if saved is None:
        return None
    return OrderedCode(**saved) if "cuts" in saved else CategoricalCode(**saved)
