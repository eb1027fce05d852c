"""Size limits for data sets. A compressed file is measured before it is decompressed."""

from pathlib import Path

from tfcap.errors import UserError

MAX_CAPTION_CHARACTERS = 10_000
MAX_NAME_CHARACTERS = 2_000
MAX_TEXT_BYTES = 1 << 30
MAX_CELLS = 50_000_000  # or lines, in a text file
MAX_FEATURE_BYTES = 32 << 30

MAX_ARCHIVE_MEMBERS = 1_000_000
MAX_EXTRACTED_BYTES = 256 << 30
MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 256 << 20


def check_bytes(file: Path, size: int, limit: int = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise UserError(f"{file} exceeds tfcap's limit of {limit >> 30} GiB. Use a subset.")


def check_count(
    file: Path, count: int, unit: str, advice: str = "Use a subset.", limit: int = MAX_CELLS
) -> None:
    if count > limit:
        raise UserError(f"{file} exceeds tfcap's limit of {limit:,} {unit}. {advice}")


def check_extracted_bytes(file: Path, extracted_bytes: int) -> None:
    """Limits what an archive, or a table with embedded images, may write to the cache."""
    check_bytes(file, extracted_bytes, MAX_EXTRACTED_BYTES)
    if extracted_bytes > RATIO_EXEMPT_BYTES and (
        extracted_bytes > MAX_COMPRESSION_RATIO * file.stat().st_size
    ):
        raise UserError(
            f"{file} exceeds tfcap's limit of {MAX_COMPRESSION_RATIO} times its size when "
            "extracted. If you trust it, extract it and name the directory with --data."
        )
