"""`python -m s2sgrad`"""

import sys

from s2sgrad.cli.commands import main

sys.exit(main())
