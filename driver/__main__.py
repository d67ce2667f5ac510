"""`python -m armlet` is the `armlet` command."""

from armlet.cli import main

if __name__ == "__main__":
    main()
