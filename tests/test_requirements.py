"""The declared requirements agree with the tested versions."""

import re
import tomllib

from tests.support.paths import ROOT


def test_spark_extra_requires_tested_minor_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    constraints = (ROOT / "constraints.txt").read_text(encoding="utf-8")
    [tested_version] = re.findall(r"^pyspark==(\d+\.\d+)", constraints, re.MULTILINE)
    requirements = " ".join(project["optional-dependencies"]["spark"])
    assert f"pyspark[connect]>={tested_version}," in requirements
