"""`python -m subspan`."""

from subspan.cli import run

run()
