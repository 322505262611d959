"""Default model names, derived from a file, function or URL."""

from collections.abc import Sequence

from unseat.models.registry import resolve_model_source


def derive_model_names(sources: Sequence[object], columns: bool = False) -> list[str]:
    """Return the shortest distinct name for each of `sources`. The champion is first."""
    roles = ["champion", *(f"challenger_{number}" for number in range(1, len(sources)))]
    if len(sources) == 2:
        roles[1] = "challenger"
    candidates = [
        resolve_model_source(source).list_names(columns) or [role]
        for source, role in zip(sources, roles, strict=True)
    ]
    names = [variants[0] for variants in candidates]
    for level in range(1, max(map(len, candidates))):
        longer_names = [variants[min(level, len(variants) - 1)] for variants in candidates]
        pairs = list(zip(names, longer_names, strict=True))
        # A longer name is used only where it distinguishes models that have the same name.
        names = [
            longer if any(other[0] == name and other[1] != longer for other in pairs) else name
            for name, longer in pairs
        ]
    for index, name in enumerate(names):
        while names[index] in names[:index]:
            names[index] = f"{name} ({index + 1})" if names[index] == name else f"{names[index]}'"
    return names
