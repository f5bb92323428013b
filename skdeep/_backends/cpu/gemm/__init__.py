"""General matrix multiplication (GEMM) with sparse, dense and quantized blocks."""
