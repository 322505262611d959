"""Temporary copies of inputs that must be downloaded or decoded before they are parsed."""

import shutil
import weakref
from pathlib import Path
from tempfile import mkdtemp


class TemporaryCopy(Path):
    """A path that is formatted in messages as `source_name`, the input that it was copied from."""

    source_name = ""

    def __format__(self, format_spec: str) -> str:
        return format(self.source_name or str(self), format_spec)


def create_temporary_copy(source_name: str, file_name: str) -> TemporaryCopy:
    """Return a path to write to. Its file is deleted when the path is garbage collected."""
    directory = mkdtemp(prefix="unseat-")
    path = TemporaryCopy(directory, Path(file_name).name)
    path.source_name = source_name
    weakref.finalize(path, shutil.rmtree, directory, ignore_errors=True)
    return path
