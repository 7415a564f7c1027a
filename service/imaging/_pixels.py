"""The values of a DICOM slice, in its modality's units.

Whether low values are drawn white (MONOCHROME1) is a matter of display, and changes none of them.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._volume import imaging_library, simple_itk

_PIXEL_TAGS = (
    *("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit"),
    *("PixelRepresentation", "PixelData"),
)


def read_pixels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which of them only pad the image to a rectangle."""
    pydicom = imaging_library("pydicom")
    dataset = pydicom.dcmread(path, force=True)
    dataset.SamplesPerPixel = dataset.get("SamplesPerPixel") or 1
    if dataset.SamplesPerPixel != 1 or dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError("its slices are colour pictures. Export the scan itself")
    dataset.PhotometricInterpretation = "MONOCHROME2"
    if "TransferSyntaxUID" not in dataset.file_meta:  # there is no preamble
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    needs_codec = syntax.is_compressed and syntax != pydicom.uid.RLELossless
    stored = _decompress(dataset) if needs_codec else dataset.pixel_array
    slope, intercept = dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0
    return stored * float(slope) + float(intercept), _padding(dataset, stored)


def _decompress(dataset: Any) -> np.ndarray:
    """ITK has the codecs. It gets the pixels alone, as other tags make it invert or refuse them."""
    pydicom, sitk = imaging_library("pydicom"), simple_itk()
    bare = pydicom.Dataset({dataset[name].tag: dataset[name] for name in _PIXEL_TAGS})
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2"
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    try:
        with TemporaryDirectory() as folder:
            bare.save_as(path := Path(folder, "slice.dcm"), enforce_file_format=True)
            return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))[0]
    except OSError as error:
        raise InputError(f"a slice cannot be unpacked: {error.strerror}. Check TMPDIR") from None
    except RuntimeError:
        raise InputError("its pixels cannot be decoded. Export it without compression") from None


def _padding(dataset: Any, stored: np.ndarray) -> np.ndarray:
    ends = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if ends[0] is None:
        return np.zeros(stored.shape, dtype=bool)
    # Writers mix up the signed and the unsigned form of these tags.
    kind = np.int16 if dataset.PixelRepresentation else np.uint16
    limits = np.array([end for end in ends if end is not None]).astype(kind)
    return (limits.min() <= stored) & (stored <= limits.max())
