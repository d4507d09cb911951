"""Reading and writing LAS, against files packed from the specification, and LASzip's reading."""

import multiprocessing
import random
import struct
import sys
from pathlib import Path

import laspy
import laszip
import lazrs
import numpy as np
import pytest

from las_files import (
    COUNT,
    FLOAT,
    SHORT,
    SHORT_TRIPLE,
    STEPS,
    UCHAR,
    USHORT,
    compressed,
    copc,
    descriptor,
    extra_bytes,
    geo_keys,
    las,
    patched,
    points_start,
    record,
    rows_of,
    unzipped,
    wkt,
)
from sparselight.datamodules import Cloud, DataError
from sparselight.datamodules.formats.point_files import read_cloud, write_with_fields
from sparselight.datamodules.formats.remarks import collecting
from sparselight.utils.errors import ConfigError

LAST_FORMATS = [1, 1, 3, 5, 10]  # of LAS 1.0 to 1.4
FOOT, SURVEY_FOOT = 0.3048, 1200 / 3937


def remarks_on(path):
    with collecting() as remarks:
        read_cloud(path)
    return remarks


@pytest.fixture
def rewrite(tmp_path):
    """Writes a source again with the field `prediction`, and gives the path."""

    def write_again(source, name="out.laz", cloud=None):
        cloud = cloud or read_cloud(source)
        added = {"prediction": np.arange(len(cloud.points), dtype=np.int16)}
        write_with_fields(tmp_path / name, source, cloud, added, overwrite=True)
        return tmp_path / name

    return write_again


# Versions and point formats.


@pytest.mark.parametrize("suffixes", [(".las", ".laz"), (".laz", ".las")], ids="".join)
@pytest.mark.parametrize(
    ("minor", "point_format"),
    [(minor, number) for minor, last in enumerate(LAST_FORMATS) for number in range(last + 1)],
)
def test_every_version_and_format_keeps_its_bytes(write, rewrite, minor, point_format, suffixes):
    rows = rows_of(point_format, noise=True)
    data = las(rows, point_format, minor)
    source = write(f"a{suffixes[0]}", compressed(data) if suffixes[0] == ".laz" else data)
    cloud = read_cloud(source)
    np.testing.assert_allclose(cloud.points, STEPS * [0.01, 0.01, 0.001] + [100, 200, 300])
    classes = rows[:, 16] if point_format >= 6 else rows[:, 15] & (31 if minor else 255)
    assert np.array_equal(cloud.fields["classification"], classes)
    if minor == 0:
        assert cloud.withheld is None
    else:
        assert np.array_equal(cloud.withheld, rows[:, 15] & (4 if point_format >= 6 else 128) > 0)

    output = rewrite(source, f"out{suffixes[1]}")
    assert np.array_equal(
        unzipped(output), np.hstack([rows, np.arange(COUNT, dtype="<i2")[:, None].view(np.uint8)])
    )
    header = laspy.read(output).header
    assert (header.version.minor, header.point_format.id) == (minor, point_format)
    assert np.array_equal([header.mins, header.maxs], [cloud.points[0], cloud.points[-1]])
    returns = rows[:, 14] & (15 if point_format >= 6 else 7)
    assert list(header.number_of_points_by_return[:5]) == [sum(returns == n) for n in range(1, 6)]


@pytest.mark.parametrize("name", ["out.las", "out.laz"])
def test_a_file_without_points(write, rewrite, name):
    output = rewrite(write("a.las", las(rows_of()[:0])), name)
    assert unzipped(output).shape == (0, 32)
    assert read_cloud(output).points.shape == (0, 3)


@pytest.mark.parametrize("point_format", [6, 9])
def test_points_pass_in_pieces(write, rewrite, monkeypatch, point_format):
    monkeypatch.setattr("sparselight.datamodules.formats.las.points._PIECE_BYTES", 320)
    rows = rows_of(point_format, noise=True)
    written = unzipped(rewrite(write("a.laz", compressed(las(rows, point_format)))))
    assert np.array_equal(written[:, :-2], rows)
    assert written[:, -2].tolist() == list(range(COUNT))


def test_laz_without_chunks(write):
    data = compressed(las(None, 1, 2))
    start = points_start(data)
    (table_start,) = struct.unpack_from("<q", data, start)
    header = patched(patched(data[:start], 227 + 54, "<H", 1), 227 + 54 + 12, "<I", 0)
    path = write("a.laz", header + data[start + 8 : table_start])
    assert np.array_equal(unzipped(path), rows_of(1))
    assert np.array_equal(read_cloud(path).points, read_cloud(write("b.laz", data)).points)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_a_forked_worker_reads_laz_after_its_parent(write):
    path = write("a.laz", compressed(las(np.tile(rows_of(), (5000, 1)))))
    expected = read_cloud(path).points
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(read_cloud, [path]).get(30).points, expected)


# Extra bytes.


def test_no_data_is_missing_and_stays_declared(write, rewrite):
    heights = np.array([-32768, 150] * 6, "<i2")
    groups = np.array([3, 255, 3] * 4, "u1")
    ranges = np.array([-9999.9, 1, 2, 3] * 3, "<f4")
    descriptors = [
        descriptor(b"height", SHORT, no_data=-32768, scales=[0.01] * 3, offsets=[10] * 3),
        descriptor(b"group", UCHAR, no_data=255),
        descriptor(b"range", FLOAT, no_data=-9999.9),
    ]
    rows = rows_of(6, heights, groups, ranges)
    source = write("a.las", las(rows, vlrs=[extra_bytes(*descriptors)]))
    output = rewrite(source)
    for path in source, output:
        fields = read_cloud(path).fields
        np.testing.assert_array_equal(fields["height"], [np.nan, 11.5] * 6)
        np.testing.assert_array_equal(fields["group"], [3, np.nan, 3] * 4)
        np.testing.assert_array_equal(fields["range"], [np.nan, 1, 2, 3] * 3)
    assert b"".join(descriptors) in output.read_bytes()
    assert np.array_equal(unzipped(output)[:, :-2], rows)


AMPLITUDE, GROUP = descriptor(b"amplitude", FLOAT), descriptor(b"group", USHORT)


@pytest.mark.parametrize(
    "records",
    [
        {"vlrs": [extra_bytes(AMPLITUDE), extra_bytes(GROUP)]},
        {"vlrs": [extra_bytes(AMPLITUDE), extra_bytes(AMPLITUDE, GROUP)]},
        {"vlrs": [extra_bytes(AMPLITUDE)], "evlrs": [extra_bytes(GROUP, extended=True)]},
    ],
    ids=["one each", "repeated", "extended"],
)
def test_several_extra_bytes_records_become_one(write, rewrite, records):
    rows = rows_of(6, np.full(COUNT, 1.5, "<f4"), np.full(COUNT, 300, "<u2"))
    source = write("a.las", las(rows, **records))
    assert set(read_cloud(source).fields["group"]) == {300}
    after = laspy.read(rewrite(source))
    assert list(after.point_format.extra_dimension_names) == ["amplitude", "group", "prediction"]
    assert (after.amplitude[0], after.group[0], after.prediction[5]) == (1.5, 300, 5)


def test_each_number_of_an_array_has_its_own_scale(write, rewrite):
    normal = descriptor(b"normal", SHORT_TRIPLE, scales=[1, 0.5, 0.25], offsets=[0, 0, 1])
    rows = rows_of(6, np.full((COUNT, 3), 8, "<i2"))
    source = write("a.las", las(rows, vlrs=[extra_bytes(normal)]))
    assert [read_cloud(source).fields[f"normal_{axis}"][0] for axis in range(3)] == [8, 4, 3]
    assert np.array(laspy.read(rewrite(source)).normal)[0].tolist() == [8, 4, 3]


def test_bytes_without_a_description_do_not_shift_the_new_field(write, rewrite):
    rows = rows_of(6, np.full(COUNT, 300, "<u2"), np.tile(np.uint8([4, 5]), COUNT))
    source = write("a.las", las(rows, vlrs=[extra_bytes(GROUP)]))
    assert "read as ExtraBytes" in remarks_on(source)[0][0]
    output = rewrite(source)
    assert laspy.read(output).prediction.tolist() == list(range(COUNT))
    assert set(read_cloud(output).fields["ExtraBytes_1"]) == {5}
    assert set(read_cloud(write("b.las", las(rows[:, :31]))).fields["ExtraBytes"]) == {300 % 256}


def test_fields_of_one_name_are_all_kept(write, rewrite):
    names = [b"intensity", b"prediction", b"n" * 32, b"n" * 32, "h\xf6he".encode("latin-1")]
    rows = rows_of(6, np.tile(np.arange(1, 6, dtype="u1"), COUNT))
    source = write("a.las", las(rows, vlrs=[extra_bytes(*(descriptor(n, UCHAR) for n in names))]))
    after = laspy.read(rewrite(source))
    assert {name: after[name][0] for name in after.point_format.extra_dimension_names} == {
        "extra_intensity": 1,
        "source_prediction": 2,
        "n" * 32: 3,
        "extra_" + "n" * 26: 4,
        "h\xf6he": 5,
        "prediction": 0,
    }


# The header and the records.


@pytest.mark.parametrize("name", ["out.las", "out.laz"])
def test_text_and_unknown_records_are_kept(write, rewrite, name):
    vlr, evlr = record(b"Soci\xe9t\xe9", 1, b"\xe9\0\1"), record(b"them", 2, b"\2" * 70_000, True)
    data = patched(las(vlrs=[vlr], evlrs=[evlr], encoding=17), 26, "32s", b"G\xe9om\xe8tre")
    output = rewrite(write("a.las", data), name)
    after = output.read_bytes()
    assert after[:94] == data[:94]
    assert after[375:].startswith(vlr)
    start, count = struct.unpack_from("<QI", after, 235)
    assert (after[start:], count) == (evlr, 1)
    assert np.array_equal(unzipped(output)[:, :-2], rows_of())


@pytest.mark.parametrize("minor", [3, 4])
def test_waveforms_in_the_file_are_found_again(write, rewrite, minor):
    waveforms = record(b"LASF_Spec", 65535, b"samples", True)
    data = las(None, 4, minor, evlrs=[waveforms], encoding=2)
    output = rewrite(write("a.las", patched(data, 227, "<Q", len(data) - len(waveforms))))
    after = output.read_bytes()
    assert after[struct.unpack_from("<Q", after, 227)[0] :] == waveforms
    assert np.array_equal(unzipped(output)[:, :-2], rows_of(4))


def test_a_stale_offset_into_the_points_is_no_record(write):
    data = las(None, 4, 3)
    for start in range(235, 235 + 57):
        assert len(read_cloud(write("a.las", patched(data, 227, "<Q", start))).points) == COUNT


def test_copc_becomes_plain_laz(write, rewrite):
    output = rewrite(write("a.copc.laz", copc()))
    assert np.array_equal(unzipped(output)[:, :-2], rows_of())
    assert b"copc" not in output.read_bytes()
    assert laspy.read(output).header.parse_crs().to_epsg() == 2154


# The CRS.


@pytest.mark.parametrize(
    ("records", "encoding", "horizontal", "vertical"),
    [
        ([wkt("EPSG:2154")], 16, 1, 1),
        ([wkt("EPSG:2994")], 16, FOOT, FOOT),
        ([wkt("EPSG:2263+5703")], 16, SURVEY_FOOT, 1),
        ([wkt("EPSG:26910+6360")], 16, 1, SURVEY_FOOT),
        ([geo_keys({1024: 1, 3072: 2263})], 0, SURVEY_FOOT, SURVEY_FOOT),
        ([geo_keys({1024: 1, 3072: 26910, 4096: 6360})], 0, 1, SURVEY_FOOT),
        ([geo_keys({1024: 1, 3072: 26910, 3076: 9002, 4099: 9001})], 0, FOOT, 1),
        ([geo_keys({1024: 1, 3072: 32767, 3076: 9036})], 0, 1000, 1000),
        ([geo_keys({1024: 1, 3072: 26910, 4096: 5103})], 0, 1, 1),
        ([geo_keys({1024: 1, 3072: 2994}), wkt("EPSG:2154")], 0, FOOT, FOOT),
        ([geo_keys({1024: 1, 3072: 2994}), wkt("EPSG:2154")], 16, 1, 1),
    ],
)
def test_units_come_from_the_crs(write, rewrite, records, encoding, horizontal, vertical):
    source = write("a.las", las(None, 1, vlrs=records, encoding=encoding))
    output = rewrite(source)
    assert b"".join(records) in output.read_bytes()
    for path in source, output:
        assert read_cloud(path).metres == (horizontal, horizontal, vertical)


def test_a_crs_after_the_points(write, rewrite):
    source = write("a.las", las(evlrs=[wkt("EPSG:2994", extended=True)], encoding=16))
    assert read_cloud(source).metres == (FOOT, FOOT, FOOT)
    assert laspy.read(rewrite(source)).header.parse_crs().to_epsg() == 2994


@pytest.mark.parametrize(
    "vlr",
    [
        wkt("EPSG:4326"),
        geo_keys({1024: 2, 2048: 4326}),
        record(b"LASF_Projection", 2112, b"PROJCS[nonsense"),
    ],
    ids=["wkt", "keys", "nonsense"],
)
def test_a_crs_without_lengths_is_kept(write, vlr):
    cloud = read_cloud(write("a.las", las(vlrs=[vlr])))
    assert cloud.metres is None
    assert cloud.crs


# Other sources.


def test_a_tables_columns_go_into_the_standard_fields(write, rewrite):
    headings = "x,y,z,Intensity,class,ReturnNumber,NumberOfReturns,gps_time,red,green,blue,width"
    lines = [
        "770500.125,6277550.5,3,900,64,2,3,3e8,255,0,1,0.5",
        "770501,6277551,4,7,2,1,1,3e8,0,9,9,2",
    ]
    output = rewrite(write("a.csv", "\n".join([headings, *lines])))
    first = struct.unpack("<12xHBxB5xd3H", unzipped(output)[0, :36].tobytes())
    assert first == (900, 2 + 3 * 16, 64, 3e8, 255 * 256, 0, 256)
    after = laspy.read(output)
    np.testing.assert_allclose(after.xyz[0], [770500.125, 6277550.5, 3], rtol=0, atol=1e-8)
    assert list(after.point_format.extra_dimension_names) == ["width", "prediction"]
    assert after.header.global_encoding.value == 1 + 16  # standard GPS time, and WKT


def cloud_with(**fields):
    return Cloud(np.eye(3)[:2], {name: np.array(values) for name, values in fields.items()})


@pytest.mark.parametrize(
    ("given", "stored"),
    [([1, 255], [256, 65280]), ([1, 256], [1, 256]), ([0.2, 1.0], [13107, 65535])],
)
def test_colours_become_16_bits(rewrite, given, stored):
    cloud = cloud_with(red=given, green=given, blue=given, nir=given)
    after = laspy.read(rewrite(Path("a.ply"), cloud=cloud))
    assert after.point_format.id == 8
    assert after.blue.tolist() == after.nir.tolist() == stored
    assert list(after.return_number) == list(after.number_of_returns) == [1, 1]


def test_values_that_do_not_fit_a_standard_field_are_kept_beside_it(rewrite):
    cloud = cloud_with(intensity=[0.25, 0.5], classification=[-1, 300], red=[1, 2])
    after = laspy.read(rewrite(Path("a.ply"), cloud=cloud))
    assert after.source_intensity.tolist() == [0.25, 0.5]
    assert after.source_classification.tolist() == [-1, 300]
    assert (after.point_format.id, after.red.tolist()) == (6, [1, 2])


@pytest.mark.parametrize("metres", [(FOOT, FOOT, FOOT), (0.001, 0.001, SURVEY_FOOT)])
def test_a_new_file_has_the_clouds_units_and_withheld_points(rewrite, metres):
    cloud = Cloud(np.eye(3), withheld=np.array([False, True, False]), metres=metres)
    output = rewrite(Path("a.e57"), cloud=cloud)
    assert unzipped(output)[:, 15].tolist() == [0, 4, 0]
    assert read_cloud(output).metres == metres


def test_labels_beside_the_source_are_written_once(write, rewrite):
    rows = rows_of(6, np.full(COUNT, 9, "u1"))
    source = write("a.las", las(rows, vlrs=[extra_bytes(descriptor(b"label", UCHAR))]))
    write("a.labels", "4\n" * COUNT)
    after = laspy.read(rewrite(source))
    extras = {name: after[name][0] for name in after.point_format.extra_dimension_names}
    assert extras == {"source_label": 9, "label": 4, "prediction": 0}


@pytest.mark.parametrize("second_offset", [100.0, 5000.0])
def test_a_folder_of_las_files_keeps_their_crs_and_fields(write, rewrite, second_offset):
    rows = rows_of(3, np.full(COUNT, 300, "<u2"), noise=True)
    vlrs = [geo_keys({1024: 1, 3072: 2994}), extra_bytes(GROUP)]
    folder = write("scan/a.las", las(rows, 3, 2, vlrs=vlrs)).parent
    write("scan/b.laz", compressed(las(rows, 3, 2, vlrs=vlrs, offset=second_offset)))
    cloud = read_cloud(folder, layout={"points": "{scan}/{name}.{extension}"})
    output = rewrite(folder, cloud=cloud)
    assert np.array_equal(unzipped(output)[:, 12:36], np.vstack([rows, rows])[:, 12:])
    after = laspy.read(output)
    np.testing.assert_allclose(after.xyz, cloud.points, rtol=0, atol=1e-9)
    assert list(after.point_format.extra_dimension_names) == ["group", "part", "prediction"]
    assert after.header.parse_crs().to_epsg() == 2994


def test_points_that_las_would_round_coarsely_are_refused(rewrite):
    points = np.array([[0, 0, 0], [500_000.25, 4_500_000.25, 3]])
    output = rewrite(Path("a.ply"), cloud=Cloud(points))
    np.testing.assert_allclose(laspy.read(output).xyz, points, rtol=0, atol=1e-6)
    with pytest.raises(ConfigError, match="would round them to steps of 0.01; write a .ply"):
        rewrite(Path("a.ply"), cloud=Cloud(points + 0.004))


def test_a_folder_of_unlike_las_files_gets_a_new_header(write, rewrite):
    folder = write("scan/a.las", las(vlrs=[wkt("EPSG:2154")])).parent
    write("scan/b.las", las(None, 7, vlrs=[wkt("EPSG:2154")]))
    cloud = read_cloud(folder, layout={"points": "{scan}/{name}.las"})
    with collecting() as remarks:
        output = laspy.read(rewrite(folder, cloud=cloud))
    assert "it has a new one" in remarks[0][0]
    assert output.header.parse_crs().to_epsg() == 2154
    np.testing.assert_allclose(output.xyz, cloud.points, rtol=0, atol=1e-9)


def test_the_files_of_one_scan_may_differ_only_in_their_units(write):
    folder = write("scan/a.las", las(vlrs=[wkt("EPSG:32118")])).parent
    write("scan/b.las", las(vlrs=[wkt("EPSG:2263")]))
    points = read_cloud(folder, layout={"points": "{scan}/{name}.las"}).points
    np.testing.assert_allclose(points[COUNT:], points[:COUNT] * SURVEY_FOOT)
    write("scan/b.las", las(vlrs=[wkt("EPSG:26910")]))
    with pytest.raises(DataError, match="different CRSs"):
        read_cloud(folder, layout={"points": "{scan}/{name}.las"})


# Broken files.


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (patched(las(), 104, "B", 11), "point format from 0 to 10, got 11"),
        (patched(las(), 105, "<H", 29), "30 bytes or more, got 29"),
        (patched(las(), 104, "B", 128 + 6), "no LASzip record"),
        (patched(las(evlrs=[wkt("EPSG:2154", True)]), 247, "<Q", 13), "room for 12"),
        (patched(compressed(las()), 105, "<H", 31), "does not describe the points"),
        (patched(compressed(las()), 375 + 54 + 32, "<H", 0), "does not describe the points"),
        (patched(compressed(las()), 247, "<Q", 13), "13 points, but the file has room for 12"),
        (patched(copc(), points_start(copc()) + 8 + 34, "<I", 10**8), "bytes in a chunk"),
        (compressed(las(rows_of(noise=True)))[:-99], "table of chunks is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_files_are_refused(write, data, words):
    with pytest.raises(DataError, match=f"a.laz: .*{words}"):
        read_cloud(write("a.laz", data))


MUTATED = {
    "old.las": las(None, 1, 2, vlrs=[geo_keys({1024: 1, 3072: 2994, 4099: 9001})]),
    "new.las": las(
        rows_of(6, np.ones(COUNT, "<f4"), np.ones(COUNT, "<u2")),
        vlrs=[extra_bytes(AMPLITUDE), extra_bytes(GROUP)],
        evlrs=[record(b"them", 1, b"data", True)],
    ),
    "old.laz": compressed(las(None, 3, 2)),
    "new.laz": compressed(las()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MUTATED)
def test_a_mutated_header_is_refused_or_survives_writing(write, rewrite, name):
    original, generator, outcomes = MUTATED[name], random.Random(name), set()
    places = [*range(points_start(original) + 8), *range(len(original) - 64, len(original))]
    for _ in range(80):
        data = bytearray(original)
        for at in generator.sample(places, generator.randint(1, 4)):
            data[at] = generator.choice([0, 1, 255, generator.randrange(256)])
        path = write(name, data)
        try:
            before = read_cloud(path)
        except DataError as error:
            # Any other cause is a slip of ours, or a panic in lazrs.
            is_meant = isinstance(error.__cause__, lazrs.LazrsError | laszip.LaszipError | None)
            outcomes.add("refused" if is_meant else str(error))
            continue
        outcomes.add("read")
        after = read_cloud(rewrite(path, "out.las", before))
        np.testing.assert_array_equal(after.points, before.points)
        assert list(after.fields) == [*before.fields, "prediction"]
        for field, values in before.fields.items():
            assert np.array_equal(after.fields[field], values, equal_nan=True)
    assert outcomes == {"read", "refused"}
