"""Building the patched LoRA classifier, and running texts through it."""
