import sys

from glue_tasks.cli import main

sys.exit(main())
