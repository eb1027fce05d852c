import io
import logging
import sys
import traceback

import numpy as np
import pytest
from PIL import Image
from pydicom import encaps, uid

from tests.dicom_files import PATIENT, build_dataset, build_dicom, serialize_dicom
from tests.image_files import draw_scene, encode_image
from tfcap.images.files import ImageError, check_header, read_image_bytes, walk_images
from tfcap.images.patients import read_patient_identity
from tfcap.images.samples import scale_to_8_bits

STORED = np.uint16([[0, 1000, 1100], [1200, 1300, 4000]])
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -2000}
WINDOW = {"WindowCenter": [300, 7], "WindowWidth": [601, 9]}  # the first spans 0 to 600
WINDOWED = np.array([[0, 0, 85], [170, 255, 255]])
RAMP = np.linspace(0, 1, 301)


def build_lut(bits, data):
    table = build_dataset(LUTDescriptor=[301, 1000, bits])
    table.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return [table]


def render_dicom(dataset, *version):
    return np.asarray(
        Image.open(io.BytesIO(read_image_bytes(serialize_dicom(dataset), *version))), int
    )


def build_compressed(syntax, frame):
    dataset = build_dicom(np.asarray(draw_scene(0)), "RGB", PixelData=encaps.encapsulate([frame]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


GRAYSCALE_CASES = {
    "window": (RESCALE | WINDOW, WINDOWED),
    "inverted": (RESCALE | WINDOW | {"interpretation": "MONOCHROME1"}, 255 - WINDOWED),
    "wide window": ({"WindowCenter": 8000, "WindowWidth": 16000}, STORED / 16000 * 255),
    "sigmoid": (
        {"WindowCenter": 1100, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"},
        255 / (1 + np.exp((1100.0 - STORED) / 100)),
    ),
    "table": ({"VOILUTSequence": build_lut(12, (RAMP * 4095).astype("<u2").tobytes())}, WINDOWED),
    "8-bit table": ({"VOILUTSequence": build_lut(8, [round(x * 255) for x in RAMP])}, WINDOWED),
    "narrow window": (
        {"RescaleSlope": 0.0001, "RescaleIntercept": 0, "WindowCenter": 0.2, "WindowWidth": 0.4},
        STORED / 4000 * 255,
    ),
    "fractional values": (
        {"RescaleSlope": 0.0005, "RescaleIntercept": 0, "WindowCenter": 1, "WindowWidth": 2},
        STORED / 4000 * 255,
    ),
    "no window": ({}, STORED / 4000 * 255),
    "empty fields": (dict.fromkeys(RESCALE | WINDOW), STORED / 4000 * 255),
    "enhanced": (
        {
            "SharedFunctionalGroupsSequence": [
                build_dataset(PixelValueTransformationSequence=[build_dataset(**RESCALE)])
            ],
            "PerFrameFunctionalGroupsSequence": [
                build_dataset(FrameVOILUTSequence=[build_dataset(**WINDOW)])
            ],
        },
        WINDOWED,
    ),
}


@pytest.mark.parametrize("kind", GRAYSCALE_CASES)
def test_grayscale_follows_the_header(kind):
    header, expected = GRAYSCALE_CASES[kind]
    assert render_dicom(build_dicom(STORED, bits=12, **header))[..., 0] == pytest.approx(
        expected, abs=1
    )


def test_signed_values_may_span_the_full_range():
    assert render_dicom(build_dicom(np.int16([[-32768, 100, 32767]])))[0, :, 0].tolist() == [
        0,
        128,
        255,
    ]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_first_of_many_color_frames_is_read(syntax):
    frames = np.stack([draw_scene(index, 40, 30) for index in range(3)])
    dataset = build_dicom(frames, "RGB")
    if syntax.is_compressed:
        dataset.compress(syntax)
    assert np.array_equal(render_dicom(dataset), frames[0])


def test_ybr_jpeg_2000_and_palette_are_converted_to_rgb():
    image = draw_scene(0)
    assert (
        np.abs(
            render_dicom(build_dicom(np.asarray(image.convert("YCbCr")), "YBR_FULL")) - image
        ).max()
        < 4
    )
    jpeg2000 = encode_image(image, "JPEG2000", no_jp2=True)
    assert np.array_equal(render_dicom(build_compressed(uid.JPEG2000Lossless, jpeg2000)), image)

    dataset = build_dicom(np.uint8([[0, 1]]), "PALETTE COLOR")
    for color, table in {"Red": [65535, 0], "Green": [0, 0], "Blue": [0, 65535]}.items():
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [2, 0, 16])
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", np.uint16(table).tobytes())
    assert render_dicom(dataset).tolist() == [[[255, 0, 0], [0, 0, 255]]]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (
            serialize_dicom(build_compressed(uid.JPEGLSLossless, b"none")),
            "JPEG-LS Lossless .*pylibjpeg",
        ),
        (
            serialize_dicom(build_compressed(uid.JPEGBaseline8Bit, b"none")),
            "JPEG Baseline .* damaged",
        ),
        (
            serialize_dicom(build_compressed(uid.MPEG4HP41, b"none")),
            "MPEG-4 .* save it uncompressed",
        ),
        (serialize_dicom(build_dicom(STORED, Rows=None)), "without an image"),
        (serialize_dicom(build_dicom(STORED))[:-4], "cut-off"),
        (serialize_dicom(build_dicom(STORED))[:140], "damaged"),
    ],
    ids=["jpeg-ls", "bad jpeg", "video", "no image", "cut off", "cut-off header"],
)
def test_error_names_what_cannot_be_decoded(file, message):
    with pytest.raises(ImageError, match=message):
        read_image_bytes(file)


@pytest.mark.parametrize("field", ["RescaleSlope", "PhotometricInterpretation", "VOILUTFunction"])
def test_no_header_field_reaches_a_message(field, caplog, recwarn):
    is_numeric = field == "RescaleSlope"
    placeholder = "1.2345678901" if is_numeric else "X" * len(PATIENT)
    file = serialize_dicom(build_dicom(STORED, **RESCALE | WINDOW | {field: placeholder}))
    with pytest.raises(ImageError) as error:
        read_image_bytes(file.replace(placeholder.encode(), PATIENT.encode()))
    output = traceback.format_exception(error.value), caplog.text, [str(w) for w in recwarn]
    assert PATIENT not in str(output)


def test_no_header_field_reaches_a_warning_or_the_image(caplog, recwarn):
    file = serialize_dicom(build_dicom(STORED, SpecificCharacterSet="ISO 2022 IR 100"))
    png = read_image_bytes(file.replace(b"ISO 2022 IR 100", PATIENT.encode().ljust(15)))
    assert PATIENT.encode() not in png
    assert (caplog.text, list(recwarn)) == ("", [])


def test_files_are_found_as_scanners_name_them(tfcap, tmp_path):
    names = ["1.2.840.5", "IM0001", "a.DCM", "b.dicom"]
    for index, name in enumerate([*names, "DICOMDIR"]):
        (tmp_path / name).write_bytes(serialize_dicom(build_dicom(STORED + index)))
    (tmp_path / "LICENSE").write_text("Not an image. " * 20)
    assert [path.name for path in walk_images(tmp_path)] == names

    rows = [
        "image,caption",
        *(f"{name},Clear lungs." for name in ["1.2.840.5", "im0001", "a", "b"]),
    ]
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    result = tfcap("inspect", f"--data={tmp_path}/captions.csv", "--json")
    assert (result.json["images"], result.json["skipped"]) == (4, [])


def test_without_pydicom_the_message_names_the_package(tmp_path, monkeypatch):
    (tmp_path / "IM1").write_bytes(serialize_dicom(build_dicom(STORED)))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    (path,) = walk_images(tmp_path)
    with pytest.raises(ImageError, match="needs the pydicom package"):
        check_header(path)


@pytest.mark.parametrize(
    ("stored", "interpretation", "fields"),
    [
        (np.int16([[-2000, 0, 100, 300]]), "MONOCHROME2", {"PixelPaddingValue": -2000}),
        (np.int16([[-2000, 0, 100, 300]]), "MONOCHROME2", {"PixelPaddingValue": 63536}),
        (np.uint16([[4095, 300, 200, 0]]), "MONOCHROME1", {"PixelPaddingValue": 4095}),
        (
            np.uint16([[4050, 0, 100, 300]]),
            "MONOCHROME2",
            {"PixelPaddingValue": 4095, "PixelPaddingRangeLimit": 4000},
        ),
    ],
    ids=["signed", "stored as unsigned", "inverted", "range"],
)
def test_padding_is_black_and_does_not_set_the_range(stored, interpretation, fields):
    dataset = build_dicom(stored, interpretation)
    for keyword, value in fields.items():
        dataset.add_new(keyword, "SS" if value < 0 else "US", value)
    assert render_dicom(dataset)[0, :, 0].tolist() == [0, 0, 85, 255]


@pytest.mark.parametrize("padding", [-1500, -2000, -3024])
def test_undeclared_ct_padding_does_not_set_the_range(padding):
    stored = np.int16([[padding, -1000, -500, 500]])
    assert render_dicom(build_dicom(stored))[0, :, 0].tolist() == [0, 0, 85, 255]
    assert scale_to_8_bits(stored).tolist() == [[0, 0, 85, 255]]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [([-3000, -2000, -1000, 0], [0, 85, 170, 255]), ([-2000, 0], [0, 255])],
    ids=["gradient", "two values"],
)
def test_low_values_that_are_not_padding_set_the_range(stored, expected):
    assert render_dicom(build_dicom(np.int16([stored])))[0, :, 0].tolist() == expected


def test_version_1_includes_padding_in_the_range():
    dataset = build_dicom(np.uint16([[0, 200, 255]]), PixelPaddingValue=0)
    assert render_dicom(dataset, 1)[0, :, 0].tolist() == [0, 200, 255]
    assert render_dicom(dataset)[0, :, 0].tolist() == [0, 0, 255]


def test_hot_pixel_does_not_set_the_range():
    expected = np.tile(np.arange(256), (4, 1))
    stored = np.uint16(expected * 4)
    stored[0, -1] = 65535
    assert np.array_equal(render_dicom(build_dicom(stored))[..., 0], expected)


def test_8_bit_palette_may_have_16_bit_entries():
    dataset = build_dicom(np.uint8([[0, 1]]), "PALETTE COLOR")
    for color, table in {"Red": [255, 0], "Green": [9, 0], "Blue": [0, 70]}.items():
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [2, 0, 8])
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", np.uint16(table).tobytes())
    assert render_dicom(dataset).tolist() == [[[255, 9, 0], [0, 0, 70]]]


@pytest.mark.parametrize("stream", ["RGB", "RGB with marker", "YCbCr", "YCbCr with marker"])
def test_jpeg_colors_follow_the_stream(stream):
    image = draw_scene(0)
    jpeg = encode_image(image, "JPEG", quality=95, subsampling=0, keep_rgb="RGB" in stream)
    adobe_marker = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"  # without its color transform
    if stream == "RGB":
        assert adobe_marker in jpeg
        jpeg = jpeg.replace(adobe_marker + b"\0", b"")
    elif stream == "YCbCr with marker":
        jpeg = jpeg[:2] + adobe_marker + b"\1" + jpeg[2:]
    dataset = build_compressed(uid.JPEGBaseline8Bit, jpeg)
    dataset.PhotometricInterpretation = "RGB" if "RGB" in stream else "YBR_FULL"
    assert np.abs(render_dicom(dataset) - image).mean() < 2


def test_diagnostics_of_pydicom_are_not_suppressed_afterwards(caplog):
    render_dicom(build_dicom(STORED))
    logging.getLogger("pydicom").warning("from the caller")
    assert "from the caller" in caplog.text


@pytest.fixture
def identify_patient(tmp_path):
    def read_identity(patient_id, name=""):
        dataset = build_dicom(STORED, PatientID=patient_id, PatientName=name)
        (tmp_path / "a.dcm").write_bytes(serialize_dicom(dataset))
        return read_patient_identity(tmp_path / "a.dcm")

    return read_identity


def test_patient_identity_is_a_digest_of_the_id_or_else_the_name(identify_patient):
    assert identify_patient("mrn-17", "A^B") == identify_patient("MRN 17", "C^D")
    assert identify_patient("", "A^B") == identify_patient("ANONYMOUS", "a b")
    identities = {*map(identify_patient, ["mrn-17", "mrn-18", "ANON1", "ANON2"])}
    identities |= {identify_patient("", "A^B"), identify_patient("", "C^D")}
    assert len(identities - {None}) == 6
    assert "mrn" not in str(identities)


@pytest.mark.parametrize("value", ["", "ANONYMOUS", "Anonymized^^", "N/A", "0000", "DOE^JOHN"])
def test_placeholder_identifies_no_patient(identify_patient, value):
    assert identify_patient(value, value) is None


def test_other_formats_have_no_patient(tmp_path):
    draw_scene(0).save(tmp_path / "a.jpg")
    assert read_patient_identity(tmp_path / "a.jpg") is None


def test_color_that_uses_12_of_its_16_bits_keeps_its_contrast():
    expected = np.asarray(draw_scene(0, 48, 32))
    actual = render_dicom(build_dicom(np.uint16(expected) * 16, "RGB"))
    assert np.abs(actual - expected).max() <= 1
