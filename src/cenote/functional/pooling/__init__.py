"""Pooling functions for arrays and tensors, in any number of dimensions."""

from typing import TYPE_CHECKING

from cenote.functional.pooling.adaptive import adaptive_avg_pool as adaptive_avg_pool
from cenote.functional.pooling.adaptive import adaptive_max_pool as adaptive_max_pool
from cenote.functional.pooling.adaptive import global_avg_pool as global_avg_pool
from cenote.functional.pooling.adaptive import global_max_pool as global_max_pool
from cenote.functional.pooling.ranked import ranks as _ranks
from cenote.functional.pooling.unpool import max_unpool as max_unpool
from cenote.functional.pooling.views import sliding_windows as sliding_windows
from cenote.functional.pooling.windowed import avg_pool as avg_pool
from cenote.functional.pooling.windowed import lp_pool as lp_pool
from cenote.functional.pooling.windowed import max_pool as max_pool
from cenote.functional.pooling.windowed import min_pool as min_pool
from cenote.functional.pooling.windowed import mode_pool as mode_pool
from cenote.functional.pooling.windowed import sum_pool as sum_pool

adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _ranks(adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _ranks(adaptive_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _ranks(avg_pool)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = _ranks(global_avg_pool)
global_max_pool1d, global_max_pool2d, global_max_pool3d = _ranks(global_max_pool)
lp_pool1d, lp_pool2d, lp_pool3d = _ranks(lp_pool)
max_pool1d, max_pool2d, max_pool3d = _ranks(max_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _ranks(max_unpool)
min_pool1d, min_pool2d, min_pool3d = _ranks(min_pool)
sum_pool1d, sum_pool2d, sum_pool3d = _ranks(sum_pool)

if not TYPE_CHECKING:  # which finds the same names: those defined here, or imported under their own
    __all__ = [name for name, value in vars().items() if name[0] != "_" and callable(value)]
