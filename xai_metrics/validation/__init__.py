"""The parts of `xai-metrics validate`."""
