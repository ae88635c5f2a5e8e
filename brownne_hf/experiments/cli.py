"""The `brownne-lab` command."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tyro

from . import iam, langevin, mlp, ndd
from .report import claim_folder, write_report

# Each module has a `Settings` dataclass, and `run(settings) -> Report`.
_EXPERIMENTS = {"ndd": ndd, "iam": iam, "langevin": langevin, "mlp": mlp}


def main(argv: Sequence[str] | None = None) -> None:
    try:
        settings: Any = tyro.extras.subcommand_cli_from_dict(
            {name: module.Settings for name, module in _EXPERIMENTS.items()},
            prog="brownne-lab",
            description="Experiments on nonlocal derivatives. Each writes results.json and figure.png.",
            args=argv,
            use_underscores=True,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
        if getattr(settings, "compare", False):
            mlp.compare(settings)
            return
        name = next(name for name, module in _EXPERIMENTS.items() if isinstance(settings, module.Settings))
        folder = settings.output_dir or Path("runs", name)
        claim_folder(folder, overwrite=settings.overwrite_output_dir)
        report = _EXPERIMENTS[name].run(settings)
        write_report(folder, name, settings, report)
    except (ValueError, OSError) as error:
        sys.exit(f"brownne-lab: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(*report.summary, f"Wrote results.json and figure.png to {folder}", sep="\n")
