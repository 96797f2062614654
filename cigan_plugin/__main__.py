"""``python -m cigan_plugin`` is the ``cigan`` command."""

import sys

from cigan_cli import main

if __name__ == "__main__":
    sys.exit(main())
