"""Generated DICOM files."""

import io

from pydicom import Dataset, uid

PATIENT = "PRIVATE^NAME"


def build_dataset(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def build_dicom(pixels, interpretation="MONOCHROME2", bits=None, **values):
    dataset = build_dataset(PatientName=PATIENT, SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(pixels, interpretation, bits or pixels.itemsize * 8)
    dataset.update(values)
    return dataset


def serialize_dicom(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()
