"""A real PostgreSQL server on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

PASSWORD = "s3cret-pw"


@contextmanager
def run_postgres():
    """Start Debian's PostgreSQL, or else the one on the path, and yield its URL."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    assert initdb, "PostgreSQL is not installed"
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory:
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        shutil.chown(directory, user or os.geteuid())
        Path(directory, "password").write_text(PASSWORD)

        def run_program(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb",
            "-U",
            "gate",
            "--pwfile",
            "password",
            "-A",
            "md5",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        )
        settings = f"-h 127.0.0.1 -p {port} -k '' -c fsync=off"
        run_program("pg_ctl", "-w", "-l", "log", "-o", settings, "start")
        try:
            yield f"postgresql://gate:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
