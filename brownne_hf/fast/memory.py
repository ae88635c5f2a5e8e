"""Advice to Linux about the fast path's memory. Elsewhere it does nothing."""

import ctypes
import mmap
import platform
import sys

import psutil
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc returns a step's activations to the system, and the next step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


def unmap_pages_around(weight: Tensor) -> None:
    """If `weight` lies in a mapped file that this process has not written to, unmap its pages.

    transformers maps a checkpoint, and each page that was read then counts as the process's memory. Nothing
    is lost: a page that is read again comes back from the file.
    """
    if sys.platform != "linux" or not weight.is_cpu:
        return
    for region in psutil.Process().memory_maps(grouped=False):
        start, end = (int(address, 16) for address in region.addr.split("-"))
        untouched = region.path.startswith("/") and not (region.anonymous or region.swap)
        if untouched and start <= weight.data_ptr() < end:
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
            )
