import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gpq.engine import InputError
from gpq.service.radiotherapy._images import checksum, read_image, read_mask

pytestmark = pytest.mark.slow

sitk = pytest.importorskip("SimpleITK")
pydicom = pytest.importorskip("pydicom")

VOXELS = np.random.default_rng(0).integers(-1000, 1000, (5, 6, 8), dtype=np.int16)


def tags(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def save_dicom(path, kind, **values):
    dataset = tags(SOPClassUID=kind, SOPInstanceUID=pydicom.uid.generate_uid(), **values)
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def save_series(folder, series="1.2.3", tilt=0):
    """VOXELS, with the files' names in another order than the slices."""
    folder.mkdir(exist_ok=True)
    for number, plane in enumerate(VOXELS):
        save_dicom(
            folder / f"{series}-{number * 2 % 5}",
            pydicom.uid.CTImageStorage,
            Modality="CT",
            SeriesInstanceUID=series,
            ImagePositionPatient=[10, 20 + tilt * number, 30 + 3 * number],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[2, 1.5],
            Rows=6,
            Columns=8,
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=0,
            RescaleIntercept=-1024,
            RescaleSlope=1,
            PixelData=(plane + 1024).astype("<u2").tobytes(),
        )
    return folder


def change_series(folder, change=lambda _slice: None, **values):
    for path in folder.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.update(values)
        change(dataset)
        dataset.save_as(path)
    return folder


def save_ring(path, heights):
    """A 40 × 30 rectangle with a triangular hole of area 100."""
    return save_outlines(path, [box(0, 40, 0, 30), [(5, 5), (25, 5), (5, 15)]], heights)


def box(left, right, top, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def cubic_mm(path):
    mask = read_mask(path, "Ring 2")
    return mask.voxels.sum() * mask.voxel_volume


def save_outlines(path, outlines, heights=(0, 1), kind="CLOSED_PLANAR"):
    contours = [
        tags(ContourGeometricType=kind, ContourData=[c for p in xy for c in (*p, z)])
        for z in heights
        for xy in outlines
    ]
    save_dicom(
        path,
        pydicom.uid.RTStructureSetStorage,
        StructureSetROISequence=[tags(ROINumber=n, ROIName=f"Ring {n}") for n in (1, 2)],
        ROIContourSequence=[tags(ReferencedROINumber=2, ContourSequence=contours)],
    )
    return path


@pytest.fixture
def image():
    image = sitk.GetImageFromArray(VOXELS)
    image.SetSpacing((1.5, 2, 3))
    image.SetOrigin((10, 20, 30))
    return image


def test_every_format_and_order_of_storage_gives_one_image(tmp_path, image):
    series = read_image(save_series(tmp_path / "series"))
    assert np.array_equal(series.voxels, VOXELS)
    assert series.origin + series.axes @ [4, 5, 7] == pytest.approx([20.5, 30, 42])
    for suffix in "nii", "nii.gz", "nrrd", "nhdr", "mha", "mhd":
        sitk.WriteImage(sitk.DICOMOrient(image, "IRA"), tmp_path / f"ct.{suffix}")
        assert checksum(read_image(tmp_path / f"ct.{suffix}")) == checksum(series), suffix
    sitk.WriteImage(sitk.JoinSeries([image]), tmp_path / "4d.nrrd")
    assert checksum(read_image(tmp_path / "4d.nrrd")) == checksum(series)


def test_oblique_and_tilted_geometry(tmp_path, image):
    image.SetDirection(Rotation.from_euler("xyz", [0.2, -0.1, 0.3]).as_matrix().ravel())
    sitk.WriteImage(image, tmp_path / "ct.nrrd")
    volume = read_image(tmp_path / "ct.nrrd")
    heights = [image.TransformIndexToPhysicalPoint(i[::-1])[2] for i in np.ndindex(VOXELS.shape)]
    box = np.array([[-np.inf, np.inf], [-np.inf, np.inf], [33, 40]])
    assert list(volume.within(box).flat) == [33 <= z <= 40 for z in heights]
    assert read_image(save_series(tmp_path / "tilted", tilt=1)).axes[:, 0].tolist() == [0, 1, 3]


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_file_that_is_cut_short_is_refused(tmp_path, image, suffix, compressed):
    path = tmp_path / f"ct.{suffix}"
    sitk.WriteImage(image, path, compressed)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError):
        read_image(path)


def test_faulty_series(tmp_path):
    (save_series(tmp_path) / "1.2.3-2").unlink()
    with pytest.raises(InputError, match="unevenly spaced"):
        read_image(tmp_path)
    with pytest.raises(InputError, match="single DICOM file"):
        read_image(tmp_path / "1.2.3-0")
    with pytest.raises(InputError, match="several DICOM series"):
        read_image(save_series(tmp_path, "1.2.4"))


def test_labels(tmp_path, image):
    sitk.WriteImage(image, tmp_path / "ct.mha")
    sitk.WriteImage((image > 0) + (image > 500), tmp_path / "labels.mha")
    assert np.array_equal(read_mask(tmp_path / "labels.mha", None).voxels, VOXELS > 0)
    assert np.array_equal(read_mask(tmp_path / "labels.mha", "2").voxels, VOXELS > 500)
    with pytest.raises(InputError, match="no mask"):
        read_mask(tmp_path / "ct.mha", None)


def test_contours_with_a_hole(tmp_path):
    path = save_ring(tmp_path / "rs.dcm", [5, 0, 2.5])
    mask = read_mask(path, "Ring 2")
    assert mask.voxels.sum() * mask.voxel_volume == pytest.approx(1100 * 7.5, rel=0.005)
    assert mask.bounding_box().tolist() == [[0, 40], [0, 30], [-1.25, 6.25]]
    for name, message in [("Ring 1", "empty"), ("ring2", "mean 'Ring 2'"), (None, "name one of")]:
        with pytest.raises(InputError, match=message):
            read_mask(path, name)
    with pytest.raises(InputError, match="unevenly spaced"):
        read_mask(save_ring(path, [0, 2.5, 7.5]), "Ring 2")


def test_a_real_series_agrees_with_itks_series_reader(shared_data):
    folder = shared_data / "imaging" / "dicom_series"
    expected = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    found = read_image(folder)
    assert np.array_equal(found.voxels, sitk.GetArrayViewFromImage(expected))
    assert found.origin == pytest.approx(expected.GetOrigin())
    assert found.spacing[::-1] == pytest.approx(expected.GetSpacing())


def test_a_real_outline_has_the_volume_of_its_polygons(shared_data):
    path = shared_data / "imaging" / "dicom_rt_breast" / "rtss.dcm"
    area = 0
    for contour in pydicom.dcmread(path).ROIContourSequence[0].ContourSequence:
        x, y, _ = np.array(contour.ContourData).reshape(-1, 3).T
        area += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    body = read_mask(path, None)
    assert body.voxels.sum() * body.voxel_volume == pytest.approx(3 * area, rel=0.005)


@pytest.mark.parametrize(
    ("outlines", "area"),
    [
        ([box(0, 20, 0, 10), box(15, 30, 0, 10)], 300),  # they overlap
        ([box(0, 20, 0, 10), box(0, 20, 0, 10)[::-1]], 200),  # drawn twice
        ([box(4, 6, 4, 6), box(0, 10, 0, 10), box(2, 8, 2, 8)], 100 - 36 + 4),  # an island
        ([box(0, 20, 0, 10), box(10, 30, 0, 10), box(12, 14, 2, 4)], 296),  # a hole in both
        ([box(0, 20, 0, 10), box(2, 8, 2, 8), box(6, 12, 2, 8)], 140),  # holes that overlap
        ([[*box(0, 10, 0, 10), (0, 0), *box(2, 8, 2, 8), (2, 2)]], 64),  # a keyhole
    ],
)
def test_contours_in_one_plane_add_up(tmp_path, outlines, area):
    assert cubic_mm(save_outlines(tmp_path / "rs.dcm", outlines)) == pytest.approx(2 * area)


def test_contours_cancel_where_the_file_says_so(tmp_path):
    outlines = [box(0, 20, 0, 10), box(15, 30, 0, 10)]
    path = save_outlines(tmp_path / "rs.dcm", outlines, kind="CLOSEDPLANAR_XOR")
    assert cubic_mm(path) == pytest.approx(2 * 250)


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_a_contour_over_64_kb(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    circle = np.round(50 * np.column_stack([np.cos(angles), np.sin(angles)]), 4).tolist()
    path = save_outlines(tmp_path / "rs.dcm", [circle])
    stored = pydicom.dcmread(path).ROIContourSequence[0].ContourSequence[0]
    assert isinstance(stored.ContourData, bytes)
    assert cubic_mm(path) == pytest.approx(2 * np.pi * 50**2, rel=0.005)


@pytest.mark.parametrize("step", [0.45, 0.625, 1.25])
def test_rounded_planes_are_even_but_a_gap_is_not(tmp_path, step):
    heights, path = np.round(0.04 + step * np.arange(40), 1), tmp_path / "rs.dcm"
    save_outlines(path, [box(0, 10, 0, 10)], heights)
    assert cubic_mm(path) == pytest.approx(100 * 40 * step, rel=0.006)
    for missing in 1, 20, 38:
        with pytest.raises(InputError, match="unevenly spaced"):
            cubic_mm(save_outlines(path, [box(0, 10, 0, 10)], np.delete(heights, missing)))


def test_rounded_positions_of_tilted_slices(tmp_path):
    def move(dataset):
        number = (dataset.ImagePositionPatient[2] - 30) / 3
        dataset.ImagePositionPatient = [10, round(0.13 * number, 1), round(0.625 * number, 1)]

    volume = read_image(change_series(save_series(tmp_path), move))
    assert np.array_equal(volume.voxels, VOXELS)
    assert volume.axes[:, 0] == pytest.approx([0, 0.13, 0.625], abs=0.01)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "values",
    [
        {"PhotometricInterpretation": "MONOCHROME1"},
        {"SpacingBetweenSlices": 0},
        {"SpacingBetweenSlices": -3, "SliceThickness": 0},
    ],
)
def test_tags_that_change_no_voxel(tmp_path, values, compressed):
    expected = checksum(read_image(save_series(tmp_path)))
    change_series(tmp_path, **values)
    if compressed:
        change_series(tmp_path, lambda dataset: dataset.compress(pydicom.uid.RLELossless))
    assert checksum(read_image(tmp_path)) == expected


@pytest.mark.parametrize(
    ("signed", "stored", "marked", "modality", "expected"),
    [
        (0, 4095, [4095], "CT", -1024),
        (0, 4050, [4095, 4000], "CT", -1024),
        (1, -2000, [63536], "CT", -3024),  # which is air already
        (1, -2000, [63536], "MR", VOXELS[:, 1:].min()),
    ],
)
def test_padding_is_not_tissue(tmp_path, signed, stored, marked, modality, expected):
    def pad(dataset):
        pixels = dataset.pixel_array.astype("<i2")
        pixels[0] = stored
        dataset.PixelData = pixels.tobytes()
        for name, value in zip(["Value", "RangeLimit"], marked, strict=False):
            dataset.add_new(f"PixelPadding{name}", "US", value)

    change_series(save_series(tmp_path), pad, PixelRepresentation=signed, Modality=modality)
    voxels = read_image(tmp_path).voxels
    assert (voxels[:, 0] == expected).all()
    assert np.array_equal(voxels[:, 1:], VOXELS[:, 1:])
    change_series(tmp_path, RescaleIntercept=0)
    assert np.array_equal(read_mask(tmp_path, None).voxels.any(axis=(0, 2)), [0, 1, 1, 1, 1, 1])


@pytest.mark.parametrize("codec", ["JPEG", "JPEG2000"])
def test_compressed_slices_keep_their_values(tmp_path, codec):
    # Not VOXELS: ITK's JPEG 2000 writer overruns its buffer on a tiny image of noise.
    ramp = np.indices((5, 64, 64)).sum(axis=0).astype(np.int16) * 7 - 300
    image = sitk.GetImageFromArray(ramp)
    for number in range(5):
        writer = sitk.ImageFileWriter()
        writer.SetImageIO("GDCMImageIO")
        writer.SetFileName(str(tmp_path / f"{number}.dcm"))
        writer.UseCompressionOn()
        writer.SetCompressor(codec)
        writer.KeepOriginalImageUIDOn()
        plane = image[:, :, number : number + 1]
        plane.SetMetaData("0008|0060", "CT")
        plane.SetMetaData("0020|000e", "1.2.3")
        writer.Execute(plane)
    assert pydicom.dcmread(tmp_path / "0.dcm").file_meta.TransferSyntaxUID.is_compressed
    assert np.array_equal(read_image(tmp_path).voxels, ramp)
    change_series(tmp_path, PhotometricInterpretation="MONOCHROME1", SpacingBetweenSlices=0)
    assert np.array_equal(read_image(tmp_path).voxels, ramp)
