"""The fast path: a BERT-like classifier's own weights, run on real tokens only.

`encoder` states the computation once, in a few operations. `portable` gives those in plain torch, for any
device, and `cpu` as fused kernels.
"""

from .encoder import FastClassifier
from .layout import obstacle

__all__ = ["FastClassifier", "obstacle"]
