"""NeuralTalk's `vgg_feats.mat`: `feats` has a column for each image, and the file has no names."""

import math
from pathlib import Path

import numpy as np

from tfcap.datasets.limits import MAX_FEATURE_BYTES, check_bytes
from tfcap.datasets.text_files import parse_json, read_text_file
from tfcap.errors import UserError


def read_mat(path: Path, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the names, [images], and the features, [images, size]."""
    from scipy.io import matlab  # slow to import, and seldom needed

    try:
        variables = {name: (shape, dtype) for name, shape, dtype in matlab.whosmat(path)}
        shape, dtype = variables["feats"]
        if dtype not in ("single", "double") or len(shape) != 2:
            raise ValueError("`feats` is not a matrix of floats")
        check_bytes(path, math.prod(shape) * np.dtype(dtype).itemsize, MAX_FEATURE_BYTES)
        names = _find_image_names(path, data, shape[1])
        return np.array(names), matlab.loadmat(path, variable_names=["feats"])["feats"].T
    except NotImplementedError as error:
        raise UserError(f"{path} is in MATLAB's format 7.3. Save it with -v7.") from error
    except (matlab.MatReadError, OSError, IndexError) as error:
        raise ValueError(error) from error


def _find_image_names(path: Path, data: Path | None, image_count: int) -> list[str]:
    name_list = path.with_name(f"{path.stem}_images.txt")
    files = [name_list, path.with_name("tasks.txt"), path.with_name("dataset.json")]
    if data:
        files += [data] if data.suffix.lower() == ".json" else sorted(data.glob("dataset*.json"))
    file = next(filter(Path.is_file, files), None)
    names = _read_image_names(file) if file else []
    if len(names) != image_count:
        problem = f"{file} names {len(names)}" if file else "nothing names them"
        raise UserError(
            f"{path} has features of {image_count} images, but {problem}. List them in order in "
            f"{name_list.name}, or put Karpathy's dataset.json beside it."
        )
    return names


def _read_image_names(file: Path) -> list[str]:
    text = read_text_file(file)
    if file.suffix == ".txt":
        return [line.strip() for line in text.split("\n") if line.strip()]
    try:
        images = parse_json(file, text)["images"]
        by_id = {image.get("imgid", n): image["filename"] for n, image in enumerate(images)}
        return [by_id[column] for column in range(len(images))]
    except KeyError, TypeError, AttributeError:
        return []
