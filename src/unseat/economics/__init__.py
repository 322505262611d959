"""`cost`: the net monetary value of a metric gap."""
