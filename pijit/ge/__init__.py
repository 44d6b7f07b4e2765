"""The graph engine: fuses array operations into kernels, and turns those into machine code."""
