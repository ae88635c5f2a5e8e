"""Finding activations, patching them, and saving and loading the patch."""

from .choose import count_layers as count_layers
from .files import base_of as base_of
from .files import read_adapter as read_adapter
from .fold import fold_patch as fold_patch
from .loading import from_pretrained
from .patching import PatchStatus, patch, sampling, status, unpatch
from .pooling import can_pool_by_mean as can_pool_by_mean
from .pooling import fold_pooling as fold_pooling
from .pooling import pool_by_mean as pool_by_mean
from .pooling import pools_by_mean as pools_by_mean
from .record import Record as Record
from .saving import record_on_save as record_on_save
from .schedule import AlphaSchedule

__all__ = ["AlphaSchedule", "PatchStatus", "from_pretrained", "patch", "sampling", "status", "unpatch"]
