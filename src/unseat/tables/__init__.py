"""Readers and writers: files and frames as typed tables, and batches of complete queries."""
