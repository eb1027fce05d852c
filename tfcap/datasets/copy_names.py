"""Recognizes copies of a photo by the file names that augmentation tools and file managers give."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from posixpath import join, split, splitext

ROBOFLOW_STEM = re.compile(r"(.+?)(_(jpe?g|png|bmp|webp|tiff?))?\.rf\.[\da-z]{20,}")
AUGMENTOR_STEM = re.compile(r".+?_original_(.+)\.\w{3,4}_[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
OPERATION = (
    "(?:(?:horizontal|vertical|random|gauss(?:ian)?|motion|center|colou?r)[-_ ]?)?"
    r"(?:aug(?:mented|mentation)?|[hv]?flip(?:ped)?(?:[-_ ]?(?:lr|ud|[hv]|horizontal|vertical))?"
    "|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?|zoom(?:ed)?|blur(?:red)?|nois[ey]|shear(?:ed)?"
    "|shift(?:ed)?|jitter|bright(?:ness)?|contrast|gr[ae]y(?:scale)?|resized?|scaled|thumb(?:nail)?"
    "|translated?|sharpen(?:ed)?|gamma|cutout|elastic|affine|orig(?:inal)?|edit(?:ed)?"
    "|copy(?: of)?|kopie|copi[ae]|копия|副本|コピー)"
    r"(?:[-_ ]?\(?-?\d{1,4}(?:\.\d+)?(?:deg)?\)?)?"
)
PREFIXED_STEM = re.compile(rf"{OPERATION}[-_ ]+(.+)")  # aug_3_cat
SUFFIXED_STEM = re.compile(rf"(.+?)[-_ .]+{OPERATION}")  # cat_rot90, cat - copy (2)
AUGMENTED_PATH = re.compile(r"(?<![a-z])aug(mented|mentations?)?(?![a-z])", re.IGNORECASE)
COUNTER = re.compile(r"[-_]\d+$")
# Without its original, a stem must be numbered: `leaf_rot_1` and `2024_aug_1` are not copies.
SERIAL_STEM = re.compile(r".*\d(?<!(?<!\d)(?:19|20)\d\d)")


def find_source_names(paths: Collection[str]) -> dict[str, str]:
    """Maps each of `paths` that is named as a copy to its original's path, or else to its stem."""
    originals = defaultdict(list)
    for path in paths:
        originals[_get_stem(path)].append(path)
    sources = {}
    for path in paths:
        stem, is_certain = _strip_operations(_get_stem(path))
        if not is_certain and AUGMENTED_PATH.search(path):
            stem = _strip_counters(stem, path, originals)
        if stem == _get_stem(path):
            continue
        named = originals.get(stem, [])
        siblings = [original for original in named if split(original)[0] == split(path)[0]]
        if siblings or len(named) == 1:
            sources[path] = min(siblings or named)
        elif is_certain:
            sources[path] = stem
        elif SERIAL_STEM.fullmatch(stem) and _get_stem(path).startswith(stem):
            sources[path] = join(split(path)[0], stem)
    return sources


def _strip_counters(stem: str, path: str, originals: Mapping[str, list[str]]) -> str:
    """Maps `augmented/cat_3` and Keras's `cat_aug_0_4821` to `cat`, if that image exists."""
    shortened = stem
    while COUNTER.search(shortened) and originals.get(shortened, [path]) == [path]:
        shortened, _ = _strip_operations(COUNTER.sub("", shortened))
    return shortened if shortened in originals else stem


def _get_stem(path: str) -> str:
    return splitext(split(path)[1])[0].casefold()


def _strip_operations(stem: str) -> tuple[str, bool]:
    """Returns the original's stem, and whether `stem` can only be that of a copy."""
    if match := ROBOFLOW_STEM.fullmatch(stem) or AUGMENTOR_STEM.fullmatch(stem):
        return match[1], True
    while match := PREFIXED_STEM.fullmatch(stem) or SUFFIXED_STEM.fullmatch(stem):
        stem = match[1]
    return stem, False
