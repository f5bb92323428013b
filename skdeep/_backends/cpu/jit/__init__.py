"""JIT compilation: decorators, the disk cache, LLVM emission and target features."""
