"""Finding activations, patching them, and saving and loading the patch."""
