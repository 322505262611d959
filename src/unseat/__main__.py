"""`python -m unseat` is the command."""

from unseat.cli import main

main()
