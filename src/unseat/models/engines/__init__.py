"""Model files: a search engine or an HTTP service, with a request template."""
