"""Relevance judgments in the formats of judgment tools and learning-to-rank data sets."""
