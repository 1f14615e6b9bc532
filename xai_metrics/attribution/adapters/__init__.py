"""One adapter for each library of explainers."""
