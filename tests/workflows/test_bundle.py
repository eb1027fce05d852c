import json

import pytest

import tfcap as package
from tfcap.datasets.shapes import get_shapes_directory
from tfcap.metrics.scores import compute_cider
from tfcap.runs.directory import BUNDLED_RUN, RunDirectory
from tfcap.workflows.bundle import bundle_run


def test_bundled_model_is_small_and_names_no_path():
    assert sum(file.stat().st_size for file in BUNDLED_RUN.path.iterdir()) <= 12_000_000
    assert "/" not in BUNDLED_RUN.manifest_file.read_text()


@pytest.mark.slow
def test_caption_uses_the_bundled_model_and_gives_its_n_best(test_data, tfcap):
    photo = test_data / "images/exif/Landscape_1.jpg"
    lines = list(map(json.loads, tfcap("caption", photo, "--n_best=3", "--json").out.splitlines()))
    assert "waterfall" in lines[0]["caption"]
    assert len({line["caption"] for line in lines}) == 3
    assert lines == sorted(lines, key=lambda line: -line["score"])


@pytest.mark.slow
def test_bundled_model_describes_coco_photos(test_data):
    document = json.loads(next(test_data.glob("coco/annotations/captions_val*.json")).read_text())
    images = document["images"][:24]
    files = [next(test_data.glob(f"coco/*/{image['file_name']}")) for image in images]
    references = [
        [
            annotation["caption"]
            for annotation in document["annotations"]
            if annotation["image_id"] == image["id"]
        ]
        for image in images
    ]
    captions = package.Captioner.load().caption(files)
    assert compute_cider(captions, references) > 3 * compute_cider(captions[::-1], references)


def test_bundling_a_run_keeps_its_captions(demo, tmp_path):
    bundle_run(RunDirectory(demo[0]), RunDirectory(tmp_path))
    results = json.loads((demo[0] / "test_captions.json").read_text())[:8]
    captions = package.Captioner.load(tmp_path).caption(
        [get_shapes_directory() / result["file_name"] for result in results]
    )
    assert captions == [result["caption"] for result in results]
