"""The xai-metrics command."""
