"""`python -m photonpipe` is the `photonpipe` command."""

from .cli.main import main

if __name__ == "__main__":
    main()
