"""Cache compiled kernels on disk.

numba's default cache misses changes to subroutines in other files, writes into the
package, whose directories then survive an uninstall, and fails permanently on a corrupt
file. It has no public API for replacing one function's cache.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from numba.core import caching
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.typing import Signature


@cache
def _hash_sources() -> str:
    """Return a digest of every backend source file that a kernel can depend on."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


class _ConfiguredLocator(caching.UserProvidedCacheLocator):
    def get_cache_path(self) -> str:
        return f"{super().get_cache_path()}_{_hash_sources()}"


class _UserLocator(caching.UserWideCacheLocator):
    def get_cache_path(self) -> str:
        return f"{super().get_cache_path()}_{_hash_sources()}"


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (_ConfiguredLocator, _UserLocator)


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Stores each key with its data.

    numba writes the index first and reuses file names, so after a failed write the
    index can point to the code for another signature.
    """

    def save(self, key: tuple, data: object) -> None:
        super().save(key, (key, data))

    def load(self, key: tuple) -> object:
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None


class KernelCache(caching.FunctionCache):
    """A cache outside the package, in a directory named by the source digest."""

    _impl_class = _CacheImplementation

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _VerifiedCacheFile

    def _index_key(self, sig: Signature, codegen: Codegen) -> tuple:
        # numba would also pickle the closure's functions, which the digest covers.
        return sig, codegen.magic_tuple()

    def load_overload(
        self, sig: Signature, target_context: BaseContext
    ) -> CompileResult | None:
        # Loading needs only the runtime, not numba's slow refresh of the context.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except Exception:  # unpickling a corrupt file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Signature, data: CompileResult) -> None:
        with suppress(OSError):  # a full disk only causes a recompilation
            super().save_overload(sig, data)
