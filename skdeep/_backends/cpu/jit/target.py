"""The instruction set of the compilation target, and block sizes derived from it."""

from llvmlite import binding
from numba import config
from numba.core.codegen import get_host_cpu_features, initialize_llvm

_FEATURES = (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")
IS_ARM = binding.get_process_triple().startswith(("aarch64", "arm64"))

_DOT_PRODUCT_PROBE = """
define i32 @total(<16 x i8> %bytes) {
  %words = sext <16 x i8> %bytes to <16 x i32>
  %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %words)
  ret i32 %total
}
"""


def _has_feature(feature: str) -> bool:
    return f"+{feature}" in _FEATURES


def _has_dot_product() -> bool:
    """Detect ARM's sdot by compiling a probe; LLVM omits it from the feature list."""
    initialize_llvm()
    machine = binding.Target.from_default_triple().create_target_machine(
        config.CPU_NAME or binding.get_host_cpu_name(), ",".join(_FEATURES)
    )
    return "sdot" in machine.emit_assembly(binding.parse_assembly(_DOT_PRODUCT_PROBE))


REGISTER_BYTES = 32 if _has_feature("avx") or _has_feature("avx2") else 16
if _has_feature("avx512bw"):
    REGISTER_BYTES = 64

# Intrinsics that multiply uint8 by int8 and sum groups of four into int32, or pairs
# into int16 and then those into int32. ARM's treats both operands as signed.
DOT4_INTRINSIC = DOT2_INTRINSIC = PAIR_SUM_INTRINSIC = ""
if _has_feature("avx512vnni" if REGISTER_BYTES == 64 else "avxvnni"):
    DOT4_INTRINSIC = f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}"
elif IS_ARM and _has_dot_product():
    DOT4_INTRINSIC = "llvm.aarch64.neon.sdot.v4i32.v16i8"
elif _has_feature("avx512bw"):
    DOT2_INTRINSIC = "llvm.x86.avx512.pmaddubs.w.512"
    PAIR_SUM_INTRINSIC = "llvm.x86.avx512.pmaddw.d.512"
elif _has_feature("avx2"):
    DOT2_INTRINSIC = "llvm.x86.avx2.pmadd.ub.sw"
    PAIR_SUM_INTRINSIC = "llvm.x86.avx2.pmadd.wd"
HAS_INT8_DOT = bool(DOT4_INTRINSIC or DOT2_INTRINSIC)
MAX_INT8 = 127  # a sum of two products then fits int16, where x86 would saturate

# A vector block is a segment of one matrix row.
BLOCK_REGISTERS = 8
BLOCK_BYTES = BLOCK_REGISTERS * REGISTER_BYTES
BLOCK_DEPTH = 64  # the inner dimension of a GEMM block: the bit width of a mask
# A tile's accumulators occupy most of the 16 or 32 registers.
TILE_ROWS = 5
TILE_REGISTERS = 4 if _has_feature("avx512bw") or IS_ARM else 2
TILE_BYTES = TILE_REGISTERS * REGISTER_BYTES
