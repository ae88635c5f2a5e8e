"""The `brownne-lab` command."""

import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import tyro

from ..console import run_command
from ..errors import UserError
from . import iam, langevin, mlp, ndd
from .report import output_of, write_report

# Each module has a `Settings` dataclass, and `run(settings) -> Report`.
_EXPERIMENTS = {"ndd": ndd, "iam": iam, "langevin": langevin, "mlp": mlp}


def main(argv: Sequence[str] | None = None) -> None:
    flags = {field.name for module in _EXPERIMENTS.values() for field in fields(module.Settings)}
    if status := run_command(lambda: _command(argv), flags):
        sys.exit(status)


def _command(argv: Sequence[str] | None) -> None:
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
        output = output_of(name, settings)
        output.check()
        report = _EXPERIMENTS[name].run(settings)
    except ValueError as error:  # How the mathematics and `patch` refuse their arguments.
        raise UserError(error) from error
    write_report(output, name, settings, report)
    print(*report.summary, f"Wrote results.json and figure.png to {output.path}", sep="\n")
