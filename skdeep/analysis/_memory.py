"""Estimate the peak memory of an analysis, and check it against the limit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import psutil

from skdeep._typing import Matrix
from skdeep.analysis._eigensolvers.lanczos import get_max_basis_size, is_lanczos_faster
from skdeep.analysis._kernels import PANEL_ROWS
from skdeep.analysis._metrics.linear_probe import MAX_PROBE_ROWS
from skdeep.analysis._wide_layers import get_max_width

# Bytes per pair of rows in float64: half a matrix for triangular storage, and five
# matrices for the input, output and workspace of a full decomposition.
_TRIANGLE_BYTES, _DECOMPOSITION_BYTES = 4, 40
# Simultaneous copies of a matrix that is sorted, centered, sliced or projected.
_COPY_COUNT = 3
_PROCESS_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the memory of this machine, container or job, in bytes."""
    limits = [psutil.virtual_memory().total]
    for path in _iter_cgroup_limit_files():
        with suppress(OSError, ValueError):  # the file is absent, or contains "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _iter_cgroup_limit_files() -> Iterator[Path]:
    """Yield the limit files of the process's cgroups and of all their ancestors."""
    lines = (
        _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []
    )
    for line in lines:
        _, controllers, path = line.split(":", 2)
        cgroup = Path(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            if not controllers:  # version 2
                yield _CGROUP_ROOT / directory / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUP_ROOT / "memory" / directory / "memory.limit_in_bytes"


class MemoryEstimate(NamedTuple):
    """The sizes that determine peak memory; the last three require the layers."""

    n_rows: int
    n_components: int
    layer_widths: Sequence[int] = ()
    layer_bytes: Sequence[int] = ()
    n_target_columns: int = 0

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[Matrix],
        targets: Mapping[str, Matrix],
        X: Matrix | None,
        n_components: int,
    ) -> Self:
        n_rows, widths = layers[0].shape[0], [layer.shape[1] for layer in layers]
        n_columns = 0 if X is None else min(X.shape[1], get_max_width(n_rows))
        n_columns += sum(target.shape[1] for target in targets.values())
        return cls(
            n_rows, n_components, widths, [*map(_count_bytes, layers)], n_columns
        )

    @property
    def uses_lanczos(self) -> bool:
        return is_lanczos_faster(self.n_components, self.n_rows)

    def compute_peak_bytes(self, n_tasks: int) -> int:
        """Return the peak memory with ``n_tasks`` kernels solved concurrently."""
        n_rows, column = self.n_rows, 8 * self.n_rows
        widths = [min(width, get_max_width(n_rows)) for width in self.layer_widths]
        max_width, n_probe_rows = max(widths, default=0), min(n_rows, MAX_PROBE_ROWS)
        layer, targets = column * max_width, column * self.n_target_columns
        triangle, task = _TRIANGLE_BYTES * n_rows**2, _DECOMPOSITION_BYTES * n_rows**2
        if self.uses_lanczos:
            task = triangle + column * get_max_basis_size(self.n_components)
        probe = _DECOMPOSITION_BYTES * n_probe_rows * min(n_probe_rows, max_width)
        task = max(task + _COPY_COUNT * targets, probe) + _COPY_COUNT * layer
        kernels = triangle + max(n_tasks * task, probe)
        similarity = column * PANEL_ROWS * len(widths)
        workspace = max(kernels, similarity) + _COPY_COUNT * (layer + targets)
        # Concatenating the batches of a torch layer temporarily duplicates the layer.
        temporary = max([column * sum(widths) + workspace, *self.layer_bytes])
        return sum(self.layer_bytes) + temporary

    def check(self, n_tasks: int, limit: float) -> int:
        """Return the peak memory, or raise a MemoryError if it exceeds ``limit``."""
        required, advice = self.compute_peak_bytes(n_tasks), "Lower max_samples"
        without_layers = MemoryEstimate(self.n_rows, self.n_components)
        if without_layers.compute_peak_bytes(n_tasks) < required / 2:
            advice = "Set pooling, select fewer layers, or lower max_samples"
        elif not self.uses_lanczos:
            advice = "Set max_components (for example to 100), or lower max_samples"
        task = f"Analyzing {self.n_rows:,} rows, {max(n_tasks, 1)} kernel(s) at a time,"
        _check_limit(required, limit, task, advice + " or n_jobs" * (n_tasks > 1))
        return required


def check_full_decomposition(n_rows: int) -> None:
    """Raise a MemoryError if the fallback from the Lanczos solver does not fit."""
    required = (_TRIANGLE_BYTES + _DECOMPOSITION_BYTES) * n_rows**2
    task = (
        "A layer's leading eigenvalues are too clustered for the Lanczos solver, and "
        f"computing all {n_rows:,}"
    )
    _check_limit(required, get_memory_limit(), task, "Lower max_samples")


def _count_bytes(layer: Matrix) -> int:
    if isinstance(layer, np.ndarray):
        return layer.nbytes
    return _COPY_COUNT * (layer.data.nbytes + layer.indices.nbytes)


def _check_limit(required: int, limit: float, task: str, advice: str) -> None:
    if required > limit:
        raise MemoryError(
            f"{task} requires about {required / 1e9:,.1f} GB of memory, but the limit "
            f"is {limit / 1e9:,.1f} GB. {advice}."
        )
