"""`brownne train` for launchers: accelerate launch scripts/train_glue.py --task_name mrpc --layers 7 10"""

import sys

from glue_tasks.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
