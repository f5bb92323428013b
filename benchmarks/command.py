"""The command-line interface and Markdown output shared by all benchmarks."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parent.parent


def build_parser(description: str | None, parts: Iterable[str]) -> ArgumentParser:
    """Return a parser with the options ``--data``, ``--only`` and ``--quick``."""
    parser, names = ArgumentParser(description=description), list(parts)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DATA_DIRECTORY",
        help="directory of .npz data sets; by default MNIST is fetched from OpenML",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=names,
        default=names,
        metavar="PART",
        help=f"run only these parts; choices: {', '.join(names)}",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="run a smoke test at reduced sizes; the results are not meaningful",
    )
    return parser


def run_benchmark(
    description: str | None, parts: Mapping[str, Callable[..., None]]
) -> None:
    """Call each part selected by ``--only`` with the parsed options."""
    options = build_parser(description, parts).parse_args()
    for name in options.only:
        parts[name](options)


def get_fit_params(options: Namespace, *names: str) -> dict[str, Any]:
    """Return ``random_state=0`` and, with ``--quick``, 1 for each of ``names``."""
    return {"random_state": 0} | dict.fromkeys(names if options.quick else (), 1)


def get_results_path(options: Namespace, name: str) -> Path:
    """Return the path of a results file, creating its directory."""
    output_directory = _ROOT / "build" / ("quick" if options.quick else "benchmarks")
    output_directory.mkdir(parents=True, exist_ok=True)
    return output_directory / name


def save_figure(figure: Any, options: Namespace, name: str) -> None:
    """Save a figure to docs/images or, with ``--quick``, to build/quick."""
    from PIL import Image

    path = (
        get_results_path(options, name)
        if options.quick
        else _ROOT / "docs/images" / name
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
    # Palette quantization reduces the file to about a third of its size.
    image = Image.open(path).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"\nSaved {path.relative_to(_ROOT)}", flush=True)


def print_header(caption: str, *columns: str) -> None:
    """Print the caption and the header of a Markdown table."""
    print(f"\n{caption}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table, flushing so that pipes show progress."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)
