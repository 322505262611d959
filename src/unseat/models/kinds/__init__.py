"""One `ModelSource` subclass per module. `unseat.models.registry` lists them."""
