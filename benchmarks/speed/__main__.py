"""Time skdeep against its baselines, print the tables and plot the speedups.

The chart also includes the saved results of the parts that --only excludes.
"""

import json
import os
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import torch
from threadpoolctl import threadpool_info

from benchmarks.command import (
    build_parser,
    get_results_path,
    print_header,
    print_row,
    save_figure,
)
from benchmarks.speed import (
    chart,
    deep,
    inputs,
    methods,
    processes,
    quality,
    rbm,
    sweep,
)
from benchmarks.speed.comparison import SummaryEntry, measure_sgemm_rate

PARTS = {
    **{kind: partial(rbm.time_fits, kind) for kind in inputs.KINDS},
    "defaults": rbm.time_default_fit,
    "small": sweep.time_small_calls,
    "csr": rbm.time_sparse_fit,
    "likelihood": quality.measure_time_to_likelihood,
    "stacks": deep.time_stacks,
    "chains": deep.time_chains,
    "fine-tuning": deep.time_fine_tuning,
    "inference": rbm.time_inference,
    "analyzer": deep.time_analysis,
    "search": processes.time_grid_search,
    "start-up": processes.time_startup,
    "sweep": sweep.sweep,
    "methods": methods.time_methods,
}
_BRIEF_PARTS = {*inputs.KINDS, "defaults", "small", "stacks", "chains", "inference"}


def _parse_options() -> Namespace:
    parser = build_parser(__doc__, PARTS)
    parser.add_argument(
        "--device", default="cpu", help="device of skdeep and the torch baselines"
    )
    parser.add_argument(
        "--runs", type=int, default=3, help="repetitions of each call faster than 1.5 s"
    )
    parser.add_argument("--epochs", type=int, default=2, help="epochs per fit")
    parser.add_argument(
        "--brief",
        action="store_true",
        help="time only the Boltzmann machines' main operations, and omit learnergy",
    )
    parser.set_defaults(rows=10_000, shapes=len(rbm.SHAPES))
    options = parser.parse_args()
    if options.brief:
        options.only = [part for part in options.only if part in _BRIEF_PARTS]
    if options.quick:
        vars(options).update(rows=400, shapes=1, runs=1, epochs=1)
    return options


def _describe_machine(device: str) -> None:
    pools = {
        f"{pool.get('architecture')} on {pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    name = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    print(
        f"Device: {name}. {os.cpu_count()} cores; BLAS: {', '.join(sorted(pools))}; "
        f"torch {torch.__version__} on {torch.get_num_threads()} threads. The CPU's "
        f"sgemm rate is {measure_sgemm_rate() / 1e9:.0f} GFLOP/s. Fractions of it "
        "count the flops of dense products, so skipping zeros can exceed 100%. Peak MB "
        "is the increase in the host's resident memory during a call."
    )


def _summarize_fits(summary: dict[str, list[SummaryEntry]]) -> Iterator[SummaryEntry]:
    """Combine the entries of `rbm.time_fits` over the kinds of input."""
    entries = [summary[kind] for kind in inputs.KINDS]
    statistics = [("geometric mean", geometric_mean)] * 2 + [("worst shape", min)]
    for (name, combine), *column in zip(statistics, *entries, strict=True):
        value = combine([entry.value for entry in column])
        yield SummaryEntry(f"RBM fit, all inputs, {name}", column[0].baseline, value)


def _print_summary(summary: list[SummaryEntry]) -> None:
    caption = "Summary. A ratio is the baseline's time over skdeep's."
    print_header(caption, "Task", "Baseline", "Measured")
    for task, baseline, value, unit, _ in dict.fromkeys(summary):
        print_row(task, baseline, f"{value:.2f}{unit}")


def main() -> None:
    """Run the parts selected by ``--only``."""
    options = _parse_options()
    _describe_machine(options.device)
    name = "speed" if options.device == "cpu" else "speed-gpu"
    path = get_results_path(options, f"{name}.json")
    saved_results = json.loads(path.read_text()) if path.exists() else {}
    for part in options.only:
        saved_results[part] = list(PARTS[part](options))
        path.write_text(json.dumps(saved_results))
    summary = {
        part: [SummaryEntry(*entry) for entry in saved_results.get(part, [])]
        for part in PARTS
    }
    measured = [entry for part in options.only for entry in summary[part]]
    if {*inputs.KINDS} <= {*options.only}:
        measured += _summarize_fits(summary)
    _print_summary(measured)
    charted = [entry for part in PARTS for entry in summary[part] if entry.is_charted]
    if charted:
        save_figure(chart.plot_speedups(charted), options, f"{name}.png")


if __name__ == "__main__":
    main()
