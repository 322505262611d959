"""Labels, result lists and logs, with their units, weights and slices."""
