"""Mode pooling: small windows compare their cells in registers, and the others count them."""

from cenote.backends.cpu.kernels.pooling.mode import rules

__all__ = ["rules"]
