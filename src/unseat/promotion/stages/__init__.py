"""The stages of the gate."""
