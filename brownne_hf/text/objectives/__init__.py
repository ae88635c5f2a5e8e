"""What a model is trained to answer."""
