"""Statistical estimators and intervals. This package does no I/O."""
