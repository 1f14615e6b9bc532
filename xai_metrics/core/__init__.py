"""Results, checks and model adapters that every family shares."""
