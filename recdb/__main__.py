"""`python -m recdb` is the `recdb` command."""

from recdb.cli import main

main()
