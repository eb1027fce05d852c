"""Creates a blind rating study of generated and human captions, and summarizes its ratings."""

from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.runtime.configuration import configure_runtime
from tfcap.storage.protected_files import is_unmodified
from tfcap.storage.spreadsheets import read_spreadsheet, write_spreadsheet
from tfcap.workflows.arguments import PathLike, parse_path_argument
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.report import open_trained_runs, relocate_source

MAX_IMAGE_COUNT = 1_000


@define_workflow
def create_rating_study(
    *runs: PathLike,
    out: PathLike,
    pictures: int = 50,
    split: str = "test",
    data: Any = None,
    images: PathLike | None = None,
) -> Path:
    """Writes rating.html, with `pictures` random images, and key.json. Returns the page's path."""
    from tfcap.reports.rating.study import KEY_FILE_NAME, PAGE_FILE_NAME

    directory = parse_path_argument("out", out)
    page_path = directory / PAGE_FILE_NAME
    if directory.is_file() or page_path.exists() or (directory / KEY_FILE_NAME).exists():
        raise UserError(f"{directory} is in use, and its key would be lost. Choose another --out.")
    if not (isinstance(pictures, int) and 0 < pictures <= MAX_IMAGE_COUNT):
        raise UserError(f"--pictures must be from 1 to {MAX_IMAGE_COUNT}, not {pictures!r}.")
    run_directories = open_trained_runs(runs, split)
    source = relocate_source(run_directories[0], data, images)

    configure_runtime()
    from tfcap.reports.rating.blinding import write_study
    from tfcap.reports.run_inputs import find_image_files

    image_paths = find_image_files(run_directories[0], source)
    write_study(directory, run_directories, split, image_paths, pictures)
    return page_path


@define_workflow
def summarize_ratings(
    *rating_files: PathLike, key: PathLike, out: PathLike | None = None
) -> dict[str, Any]:
    """Returns means, intervals and agreement. `out` is a CSV file that gets every rating."""
    from tfcap.reports.rating.study import KEY_FILE_NAME, Study
    from tfcap.reports.rating.summary import COLUMNS, compute_summary, join_ratings

    key_path, output_path = parse_path_argument("key", key), parse_path_argument("out", out)
    if not rating_files:
        raise UserError("Name the files that the raters saved.")
    if output_path and output_path.suffix.lower() != ".csv":
        raise UserError("--out names a CSV file, as in --out=ratings.csv.")
    if output_path and is_unmodified(output_path) and _read_header(output_path) != COLUMNS:
        raise UserError(f"{output_path} holds other results. Choose another --out.")
    study = Study.read(key_path / KEY_FILE_NAME if key_path.is_dir() else key_path)
    ratings = study.read_ratings([parse_path_argument("ratings", file) for file in rating_files])
    if output_path:
        rows = join_ratings(study, ratings).itertuples(index=False)
        write_spreadsheet(output_path, [COLUMNS, *rows])
    return compute_summary(study, ratings)


def _read_header(path: Path) -> tuple[str, ...]:
    return tuple(next(read_spreadsheet(path), ()))
