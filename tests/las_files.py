"""LAS files packed from the specification's tables, and read back by LASzip."""

import io
import struct

import laspy
import laszip
import lazrs
import numpy as np
import pyproj

COUNT = 12
POINT_SIZES = [20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67]
UCHAR, USHORT, SHORT, FLOAT, SHORT_TRIPLE = 1, 3, 4, 9, 24
STEPS = np.arange(3 * COUNT, dtype="<i4").reshape(COUNT, 3) * 7 - 50


def rows_of(point_format=6, *extra, noise=False):
    """Points at `STEPS`, with these arrays after the standard fields."""
    shape = (COUNT, POINT_SIZES[point_format])
    rows = np.random.default_rng(0).integers(0, 256 if noise else 1, shape, np.uint8)
    rows[:, :12] = STEPS.view(np.uint8)
    return np.hstack([rows, *(values.reshape(COUNT, -1).view(np.uint8) for values in extra)])


def record(user, number, data, extended=False):
    return (
        struct.pack(f"<H16sH{'Q' if extended else 'H'}32s", 0, user, number, len(data), b"") + data
    )


def las(rows=None, point_format=6, minor=4, *, vlrs=(), evlrs=(), encoding=0, offset=100.0):
    rows = rows_of(point_format) if rows is None else rows
    size = {3: 235, 4: 375}.get(minor, 227)
    before = b"".join(vlrs) + (b"\xdd\xcc" if minor == 0 else b"")
    start = size + len(before)
    header = struct.pack(
        "<4sHH16sBB32s32sHHHIIBHI20x3d3d48x",
        *(b"LASF", 7, encoding, b"project", 1, minor, b"system", b"software", 1, 2020),
        *(size, start, len(vlrs), point_format, rows.shape[1], len(rows) * (point_format < 6)),
        *(0.01, 0.01, 0.001, offset, 200, 300),
    )
    header += struct.pack("<QQIQ120x", 0, (start + rows.size) * bool(evlrs), len(evlrs), len(rows))
    return header[:size] + before + rows.tobytes() + b"".join(evlrs)


def patched(data, at, form, *values):
    data = bytearray(data)
    struct.pack_into(form, data, at, *values)
    return bytes(data)


def points_start(data):
    return struct.unpack_from("<I", data, 96)[0]


def compressed(data):
    """By LASzip. The file must have no EVLRs."""
    file = io.BytesIO()
    zipper = laszip.LasZipper(file, data[: points_start(data)])
    zipper.compress(data[points_start(data) :])
    zipper.done()
    return file.getvalue()


def unzipped(path):
    """LASzip's reading of the points, as rows of bytes."""
    with path.open("rb") as file:
        reader = laszip.LasUnZipper(file)
        header = reader.header
        count = header.number_of_point_records or header.extended_number_of_point_records
        rows = np.zeros((count, header.point_data_record_length), np.uint8)
        reader.decompress_into(rows.reshape(-1))
        reader.close()
    return rows


def descriptor(name, kind, *, no_data=None, scales=None, offsets=None):
    options = (no_data is not None) | 8 * (scales is not None) | 16 * (offsets is not None)
    blank = struct.pack("<d" if kind == FLOAT else "<q", no_data or 0) * 3
    numbers = [*(scales or [0] * 3), *(offsets or [0] * 3)]
    return struct.pack("<2xBB32s4x24s48x6d32x", kind, options, name, blank, *numbers)


def extra_bytes(*descriptors, extended=False):
    return record(b"LASF_Spec", 4, b"".join(descriptors), extended)


def wkt(crs, extended=False):
    text = pyproj.CRS(crs).to_wkt("WKT1_GDAL")
    return record(b"LASF_Projection", 2112, text.encode() + b"\0", extended)


def geo_keys(keys):
    entries = b"".join(struct.pack("<4H", key, 0, 1, value) for key, value in keys.items())
    return record(b"LASF_Projection", 34735, struct.pack("<4H", 1, 1, 0, len(keys)) + entries)


def copc():
    """Two chunks of different sizes, with COPC's records."""
    settings = lazrs.LazVlr.new_for_compression(6, 0, True)
    vlrs = [
        record(b"copc", 1, bytes(160)),
        record(b"laszip encoded", 22204, settings.record_data()),
    ]
    data = las(vlrs=[*vlrs, wkt("EPSG:2154")], encoding=16)
    file = io.BytesIO()
    file.write(patched(data[: points_start(data)], 104, "B", 128 + 6))
    compressor = lazrs.LasZipCompressor(file, settings)
    compressor.compress_chunks([rows_of()[:5].tobytes(), rows_of()[5:].tobytes()])
    compressor.done()
    data = file.getvalue()
    return patched(data, 235, "<QI", len(data), 1) + record(b"copc", 1000, bytes(64), True)


def terrain(count=6000, width=60, depth=40, point_format=6, seed=0):
    """By laspy: sloping ground (2), trees (5), flat roofs (6) and some noise (7), in no order."""
    generator = np.random.default_rng(seed)
    x, y = generator.uniform(0, (width, depth), (count, 2)).T
    classes = np.where((x % 20 < 7) & (y % 20 < 7), 6, 2)
    classes[(x % 20 > 12) & (generator.random(count) < 0.6)] = 5
    classes[:: count // 20] = 7
    z = x / 20 + np.select([classes == 6, classes == 5], [4, generator.uniform(1, 6, count)])
    scan = laspy.create(point_format=point_format)
    scan.header.offsets, scan.header.scales = (770_000, 6_277_000, 0), (0.01, 0.01, 0.01)
    scan.x, scan.y, scan.z, scan.classification = x + 770_000, y + 6_277_000, z, classes
    scan.intensity = (100 * classes + generator.integers(0, 300, count)).astype(np.uint16)
    scan.number_of_returns = np.where(classes == 5, 2, 1)
    scan.return_number = generator.integers(1, np.array(scan.number_of_returns) + 1)
    return scan


def saved(scan, path, rows=slice(None)):
    path.parent.mkdir(parents=True, exist_ok=True)
    part = laspy.LasData(scan.header.copy(), scan.points[rows].copy())
    part.update_header()
    part.write(path)
    return path
