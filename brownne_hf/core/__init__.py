"""The mathematics, on torch alone."""
