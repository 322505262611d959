"""A model as a function, a service, a file of suggestions or a baseline."""
