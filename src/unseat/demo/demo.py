"""Runs a demo scenario in a temporary directory, and copies its project to the output directory."""

import json
import shutil
from contextlib import chdir
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from unseat.demo.scenarios import SCENARIOS
from unseat.errors import InputError
from unseat.parameters import Parameter
from unseat.promotion.result import Decision
from unseat.promotion.scaffold import init
from unseat.tables.write import replace_file_atomically

MANIFEST, REPORT = ".demo.json", "report.html"
OUTPUT = Parameter("output_directory", flag="--out")


def run_demo(scenario: str, output_directory: Path) -> Decision:
    """Run `scenario`, write its project to `output_directory`, and return its last decision."""
    with TemporaryDirectory() as temporary_directory:
        with chdir(temporary_directory):
            init(scenario)  # for its schema
            decision, narrative = SCENARIOS[scenario]()
        decision = replace(decision, story=(" ".join(["The data is simulated.", *narrative]),))
        Path(temporary_directory, REPORT).write_text(decision.to_html(), encoding="utf-8")
        _copy_project(Path(temporary_directory), output_directory)
    return replace(decision, report=str((output_directory / REPORT).resolve()))


def _copy_project(project: Path, output_directory: Path) -> None:
    """Copy `project`, replacing an earlier demo's files but never a file that the user changed."""
    manifest = output_directory / MANIFEST
    file_hashes = {
        str(path.relative_to(project)): _hash_file(path)
        for path in project.rglob("*")
        if path.is_file()
    }
    try:
        previous_hashes = json.loads(manifest.read_bytes()) if manifest.is_file() else {}
        for name, file_hash in file_hashes.items():
            path = output_directory / name
            if path.exists() and _hash_file(path) not in (previous_hashes.get(name), file_hash):
                raise InputError(t"{path} exists, and is not the demo's. Choose another {OUTPUT}.")
        for path in output_directory.rglob("*"):
            previous_hash = previous_hashes.get(str(path.relative_to(output_directory)))
            if previous_hash and path.is_file() and previous_hash == _hash_file(path):
                path.unlink()
        for name in file_hashes:
            (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(project / name, output_directory / name)
    except (OSError, json.JSONDecodeError) as error:
        raise InputError(
            t"{output_directory} cannot be written: {error}. Choose another {OUTPUT}."
        ) from error
    with replace_file_atomically(manifest) as temporary_path:
        temporary_path.write_text(json.dumps(file_hashes, indent=1, sort_keys=True))


def _hash_file(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()
