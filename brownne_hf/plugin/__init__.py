"""Finding activations, patching them, and saving and loading the patch."""

from .choose import count_layers as count_layers
from .fold import fold_patch as fold_patch
from .loading import from_pretrained
from .loading import read_adapter as read_adapter
from .patching import PatchStatus, patch, sampling, status, unpatch
from .record import Record as Record
from .saving import record_on_save as record_on_save
from .schedule import AlphaSchedule

__all__ = ["AlphaSchedule", "PatchStatus", "from_pretrained", "patch", "sampling", "status", "unpatch"]
