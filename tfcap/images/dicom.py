"""Renders the first frame of a DICOM file as a viewer does. No header field is passed on."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pydicom
from PIL import Image, JpegImagePlugin
from pydicom import Dataset, encaps, filereader, pixels, uid

from tfcap.images.limits import ImageError, check_pixel_count, get_subsampling_step
from tfcap.images.samples import find_inlier_range, quantize_intensities, scale_to_8_bits

DECODER_ADVICE = "install pylibjpeg[all] in tfcap's environment, or save it uncompressed"
ELEMENT_HEADER_BYTES = 12  # tag, value representation and length


@contextmanager
def _replace_error_message(message: str) -> Iterator[None]:
    """pydicom's errors quote header fields, which can identify the patient."""
    try:
        yield
    except ImageError, MemoryError:
        raise
    except Exception:
        raise ImageError(message) from None


def read_header(file: BinaryIO) -> Dataset:
    with _replace_error_message("damaged DICOM"):
        _check_compression(file)
        file.seek(0)
        header = pydicom.dcmread(file, stop_before_pixels=True)
        if not (header.get("Rows") and header.get("Columns")):
            raise ImageError("DICOM without an image")
        check_pixel_count(header.Columns, header.Rows)
        return header


def read_text_fields(file: BinaryIO, keywords: list[str]) -> list[str]:
    header = read_header(file)
    with _replace_error_message("damaged DICOM"):
        return [str(header.get(keyword) or "") for keyword in keywords]


def _check_compression(file: BinaryIO) -> None:
    filereader.read_preamble(file, force=False)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    syntax = meta.TransferSyntaxUID
    if syntax not in uid.AllTransferSyntaxes:
        raise ImageError("DICOM in an unknown compression; save it uncompressed")
    # pydicom would inflate a deflated file without a size limit.
    if syntax.is_deflated or not _has_decoder(syntax):
        raise ImageError(f"DICOM compressed as {syntax.name}; save it uncompressed")
    if not pixels.get_decoder(syntax).is_available:
        raise ImageError(f"DICOM compressed as {syntax.name}; {DECODER_ADVICE}")


def _has_decoder(syntax: uid.UID) -> bool:
    try:
        return bool(pixels.get_decoder(syntax))
    except NotImplementedError:
        return False


def decode_frame(file: BinaryIO, header: Dataset, version: int) -> Image.Image:
    """`version` is the preprocessing version."""
    message = "damaged or cut-off DICOM"
    if (syntax := header.file_meta.TransferSyntaxUID).is_compressed:
        message = f"DICOM whose {syntax.name} data is damaged or unusual; {DECODER_ADVICE}"
    with _replace_error_message(message):
        step = get_subsampling_step(header.Columns, header.Rows)
        frame = _read_frame(file, header, version)[::step, ::step]
        if header.PhotometricInterpretation == "PALETTE COLOR":
            colors = pixels.apply_color_lut(frame, header)[..., :3]
            is_8_bit = version > 1 and colors.max() <= 255  # also in 16-bit entries
            intensities = colors / (255 if is_8_bit else np.iinfo(colors.dtype).max)
        elif frame.ndim == 3 and header.BitsStored == 16 and version > 1:
            intensities = scale_to_8_bits(frame) / 255  # The values may use fewer bits.
        elif frame.ndim == 3:
            intensities = frame / (2**header.BitsStored - 1)
        else:
            intensities = _render_grayscale(frame, header, version)
        image = Image.fromarray(quantize_intensities(intensities))
        image.info["icc_profile"] = header.get("ICCProfile")
        return image


def _read_frame(file: BinaryIO, header: Dataset, version: int) -> np.ndarray:
    """Returns gray values, palette indices or RGB."""
    if header.file_meta.TransferSyntaxUID == uid.JPEGBaseline8Bit and header.SamplesPerPixel == 3:
        file.seek(0)
        pydicom.dcmread(file, stop_before_pixels=True)
        file.seek(ELEMENT_HEADER_BYTES, os.SEEK_CUR)
        stream = encaps.get_frame(file, 0, number_of_frames=header.get("NumberOfFrames") or 1)
        jpeg = JpegImagePlugin.JpegImageFile(io.BytesIO(stream))
        # pydicom fails on RGB components, and converts a stream with an Adobe marker twice.
        is_rgb = bytes(component[0] for component in jpeg.layer) == b"RGB"
        if (is_rgb and "jfif" not in jpeg.info) or (version > 1 and "adobe" in jpeg.info):
            return np.asarray(jpeg)
    return pixels.pixel_array(file, index=0)


def _render_grayscale(frame: np.ndarray, header: Dataset, version: int) -> np.ndarray:
    """Maps stored values to intensities from 0 (black) to 1."""
    # Enhanced files store these fields once for all frames, or for each frame.
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in header.get(groups, [])[:1]:
            for sequence in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                for fields in group.get(sequence, [])[:1]:
                    header.update(fields)

    is_padding = _find_padding(frame, header) & (version > 1)
    has_rescale = header.get("RescaleSlope") and header.get("RescaleIntercept") is not None
    has_modality_lut = has_rescale or header.get("ModalityLUTSequence")
    values = pixels.apply_modality_lut(frame, header) if has_modality_lut else frame
    if header.get("VOILUTSequence"):
        intensities = _apply_voi_lut(values, header)
    elif header.get("WindowWidth") and header.get("WindowCenter") is not None:
        intensities = _apply_window(values, header, version)
    elif values.dtype == np.uint8 and header.BitsStored == 8:
        intensities = values / 255
    elif version == 1 or is_padding.all():
        intensities = np.interp(values, [values.min(), values.max()], [0, 1])
    else:
        intensities = np.interp(values, find_inlier_range(values[~is_padding]), [0, 1])
    if header.PhotometricInterpretation == "MONOCHROME1":
        intensities = 1 - intensities
    return np.where(is_padding, 0, intensities)


def _find_padding(frame: np.ndarray, header: Dataset) -> np.ndarray:
    """Returns the mask of the pixels outside the scanned area."""
    if (value := header.get("PixelPaddingValue")) is None:
        return ~np.isfinite(frame)
    limit = header.get("PixelPaddingRangeLimit")
    # The cast corrects files that store a negative value as unsigned.
    bounds = np.array([value, value if limit is None else limit]).astype(frame.dtype)
    return (frame >= bounds.min()) & (frame <= bounds.max())


def _apply_window(values: np.ndarray, header: Dataset, version: int) -> np.ndarray:
    # pydicom maps the window to the range of stored values, which is 0 to 1 with one bit.
    window = Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored, window.PixelRepresentation = 1, 0
    window.WindowCenter, window.WindowWidth = header.WindowCenter, header.WindowWidth
    window.VOILUTFunction = header.get("VOILUTFunction") or "LINEAR"
    # LINEAR narrows the window by 1, which is correct only for integer values.
    is_fractional = version > 1 and (values != np.rint(values)).any()
    if window.VOILUTFunction == "LINEAR" and (is_fractional or np.ravel(window.WindowWidth)[0] < 1):
        window.VOILUTFunction = "LINEAR_EXACT"
    return pixels.apply_windowing(values, window)


def _apply_voi_lut(values: np.ndarray, header: Dataset) -> np.ndarray:
    # pydicom's apply_voi overflows on a table of over 256 entries of 8 bits.
    lut = header.VOILUTSequence[0]
    (entry_count, first_value, _), table = lut.LUTDescriptor, lut.LUTData
    if isinstance(table, bytes):
        byte_order = "<" if header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        table = np.frombuffer(table, "u1" if len(table) == entry_count else f"{byte_order}u2")
    return np.interp(values, first_value + np.arange(len(table)), table) / np.max(table)
