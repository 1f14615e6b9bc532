"""The drop-in for PyHealth's interpretability metrics."""
