"""`window`: frozen holdouts, and keeping them out of training."""
