"""`compare`: the paired comparison of rankers and predictors."""
