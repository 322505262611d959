"""Path and glob semantics, shared by local files and S3 objects."""

import glob
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from os import fspath
from string.templatelib import Template

from unseat.errors import InputError
from unseat.options import StrPath
from unseat.parameters import Parameter

PARQUET_SUFFIXES = (".parquet", ".pq")
# `Path` collapses `gs://bucket` to `gs:/bucket`, and callers may prepend a working directory.
URL_SCHEME = re.compile(r"(?:^|/)([A-Za-z][A-Za-z0-9+.-]+):/")


def check_local_path(path: StrPath, parameter: str | Parameter, fix: str | Template) -> None:
    """Raise if `path` is a URL. The message omits the URL, which may contain a password."""
    if match := URL_SCHEME.search(fspath(path)):
        raise InputError(t"{parameter} has the unsupported URL scheme {match[1]}://. {fix}")


@dataclass(frozen=True)
class Selector:
    """The files that an input selects.

    Attributes:
        root: The directory that the input names, or that contains its file or first wildcard.
            It is empty, or ends with a slash.
        pattern: A glob relative to `root`. A match selects a file, or a directory recursively.
            An empty pattern selects all of `root`.
    """

    root: str
    pattern: str = ""

    @classmethod
    def parse_glob(cls, source: str) -> Selector:
        """Split `source` before its first component with a wildcard, or else before its last."""
        literal_prefix = re.split(r"[*?[]", source)[0]
        root = literal_prefix[: literal_prefix.rfind("/") + 1]
        return cls(root, source.removeprefix(root))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        patterns = (self.pattern, f"{self.pattern}/**") if self.pattern else ("**",)
        return re.compile(
            "|".join(glob.translate(p, recursive=True, include_hidden=True) for p in patterns)
        )

    def matches_path(self, relative_path: str) -> bool:
        """Return whether a path relative to `root` matches, with no implicit hidden component."""
        explicit = [name for name in self.pattern.split("/") if _is_hidden(name)]
        return bool(self._regex.match(relative_path)) and all(
            any(fnmatchcase(name, pattern) for pattern in explicit)
            for name in filter(_is_hidden, relative_path.split("/"))
        )


def _is_hidden(name: str) -> bool:
    """As in Spark, `_date=2026-03-01` is a partition, and `._COPYING_` an unfinished upload."""
    is_marker = name.startswith("_") and "=" not in name
    return is_marker or name.startswith(".") or name.endswith("._COPYING_")
