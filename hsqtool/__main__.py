"""``python -m hsqtool``."""

from hsqtool.cli import main

if __name__ == "__main__":
    main()
