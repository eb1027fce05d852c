"""`tfcap run`: prepares, trains, evaluates, exports and reports."""

from typing import Any

from tfcap.datasets.shapes import get_shapes_directory
from tfcap.runs.exports import require_version_directory
from tfcap.workflows.arguments import PathLike, parse_path_argument, parse_run_argument
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.results import RunResult
from tfcap.workflows.train import open_trained_run


@define_workflow
def run_pipeline(
    data: Any = None,
    *,
    out: PathLike,
    export_to: PathLike | None = None,
    report_images: bool = True,
    **options: Any,
) -> RunResult:
    """Trains a captioner in `out`, scores it on the test split, exports it and writes a report.

    Args:
        data: A path, a list of paths or a pandas DataFrame. Without it, the built-in shapes.
        export_to: The directory of versions, if not `out/export`.
        report_images: Whether the report shows the test images.
        options: Any other flag of `tfcap run`, such as `config`, `images` or `epochs`.
    """
    run = parse_run_argument("out", out)
    run.require_usable()
    captions_file = run.get_captions_file("test")
    base = parse_path_argument("export_to", export_to, allow_url=True) or run.exports
    require_version_directory(base)
    if data is None and not (options.get("images") or options.get("features")):
        data = get_shapes_directory()

    with open_trained_run(data, out, **options) as (_, dataset, cluster):
        if not cluster.is_chief:
            return RunResult(run.path)
        from tfcap.export.versions import export_next_version
        from tfcap.models.caption_model import CaptionModel
        from tfcap.models.evaluation import caption_split, open_records
        from tfcap.workflows.report import write_run_report

        model = CaptionModel.load(run)
        captioned = caption_split(model, open_records(run, "test"))
        captioned.write(captions_file)
        export = export_next_version(run, base, model=model)
        scores, report = write_run_report(
            run, model, captioned, dataset, include_images=report_images
        )
    return RunResult(run.path, scores, export, report, captions_file)
