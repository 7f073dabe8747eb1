"""Execution support: JIT compilation, SIMD, threads, memory, progress bars and size limits."""
