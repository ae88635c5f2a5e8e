"""`brownne export`: the library's export, and its upload."""

import logging
from pathlib import Path

from huggingface_hub import HfApi

from brownne_hf.errors import UserError, first_line
from brownne_hf.shell import command_line
from brownne_hf.text.runs import export as library
from brownne_hf.text.runs.folder import EXPORT, open_run
from glue_tasks.settings import ExportSettings

logger = logging.getLogger("brownne_hf.export")


def export(settings: ExportSettings) -> library.Check:
    run, base = open_run(settings.run_dir), settings.model_name_or_path
    output = run.export_output(settings.output_dir, base, overwrite=settings.overwrite_output_dir)
    check = library.export(run, output, base=base, scale=settings.scale, threads=settings.threads)
    logger.info("Saved in %s", output.path)
    if settings.push_to_hub:
        _upload(output.path, settings.hub_model_id or output.path.resolve().name)
    return check


def _upload(folder: Path, name: str) -> None:
    """The folder may hold the user's own files too. They stay here."""
    files, hub = sorted(EXPORT.own_files(folder)), HfApi()
    try:
        repository = hub.create_repo(name, private=True, exist_ok=True)
        hub.upload_folder(repo_id=repository.repo_id, folder_path=folder, allow_patterns=files)
    except Exception as error:  # the class of a network error depends on the Hub client's version
        includes = (word for file in files for word in ("--include", file))
        raise UserError(
            f"The export is in {folder}, but its upload failed: {first_line(error)} Check hf auth login, and "
            f"try again with: {command_line(['hf', 'upload', name, folder, '--private', *includes])}"
        ) from error
    logger.info("Uploaded to %s", repository)
