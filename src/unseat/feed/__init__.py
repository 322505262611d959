"""The embedded feed: items, signals, and the profiles that rank them."""
