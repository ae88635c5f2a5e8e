"""One module for each command. They call the library, and they alone change the process for good."""

import transformers
from huggingface_hub.utils import enable_progress_bars

# transformers draws a bar for each model that it loads or saves. Downloads keep theirs.
if transformers.logging.is_progress_bar_enabled():
    transformers.logging.disable_progress_bar()
    enable_progress_bars()
