"""Convolution with a fraction of the multiplications: a quarter of them for a 3×3 kernel.

The output is cut into *patches* of a few pixels a side. Each patch's inputs are transformed into
*planes*; each plane is an ordinary matrix product with transformed filters; and the products are
transformed back. A chunk of patches goes through all three while it is in cache.

A dilated layer is plain ones on interleaved grids, which only moves a patch's pixels apart. A
strided one is a plain one with a smaller kernel, whose channels are those of the input's phases.

An int8 layer goes through the same stages in whole numbers, and gives the same bits as plain sums.
"""

from cenote.backends.cpu.kernels.convolution.winograd.calls import offers

__all__ = ["offers"]
