"""Report a missing optional dependency together with the extra that installs it."""

from importlib import import_module


def require_extra(extra: str, *modules: str) -> None:
    """Raise an ImportError that names ``extra`` unless ``modules`` can be imported."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise ImportError(
                f"This feature requires {module}, from skdeep's '{extra}' extra: run "
                f'pip install ".[{extra}]" in a clone of skdeep.'
            ) from error
