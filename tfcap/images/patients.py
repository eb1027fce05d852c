"""Identifies the patient of a DICOM file without exposing a header field."""

import re
from contextlib import suppress
from pathlib import Path

from tfcap.images.decoding import import_dicom_reader, is_dicom
from tfcap.images.files import open_image_file
from tfcap.storage.hashing import hash_json

PATIENT_KEYWORDS = ["PatientID", "PatientName", "PatientBirthDate"]
# What de-identification tools write instead of a value, without case and punctuation.
PLACEHOLDER = re.compile(
    r"(anonymi[sz]ed|anonymous|anonym|anon|deidentified|removed|redacted|unknown|none|null|name"
    r"|nan|na|not|no|available|default|dummy|test|patient|id|first|last|john|jane|doe|x|0)*"
)


def read_patient_identity(path: Path) -> str | None:
    """Returns a digest of PatientID or, if it is missing or a placeholder, of name and birth date.

    Returns None for other formats and for anonymous files. Raises `ImageError` if unreadable.
    """
    # For the many files that are not DICOM, `open_image_file` would be most of the cost.
    with suppress(OSError), path.open("rb", buffering=0) as raw_file:
        if not is_dicom(raw_file):
            return None
    with open_image_file(path) as file:
        fields = import_dicom_reader().read_text_fields(file, PATIENT_KEYWORDS)
    patient_id, name, birth_date = (re.sub(r"[\W_]", "", field).casefold() for field in fields)
    if not PLACEHOLDER.fullmatch(patient_id):
        return hash_json([patient_id])
    return None if PLACEHOLDER.fullmatch(name) else hash_json([name, birth_date])
