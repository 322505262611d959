"""Classifiers and regressors, compared on one table of labels and predictions."""
