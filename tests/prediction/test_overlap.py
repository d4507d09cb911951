"""`predict` works on several tiles and files at once, and decompresses each file only once."""

import os
import signal
import threading
import time
from collections import Counter
from pathlib import Path

import laspy
import numpy as np
import pytest
from tqdm import tqdm

from las_files import saved, terrain
from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules.core.errors import point_progress
from sparselight.datamodules.formats.las import decompressed
from sparselight.datamodules.formats.las.header import open_las
from sparselight.prediction import ClassDecoder
from sparselight.prediction.scans import writer
from sparselight.utils.overlap import made_ahead

pytestmark = pytest.mark.usefixtures("small_pieces")

MODEL = Path(__file__).parents[1] / "formats/scans-v1/run/model.safetensors"


def predict(output, *words):
    return main(["predict", f"model={MODEL}", "input=in", f"output={output}", "device=cpu", *words])


def halves():
    scan = terrain()
    for name, is_own in [("a", scan.x < 770_030), ("b", scan.x >= 770_030)]:
        saved(scan, Path(f"in/{name}.laz"), np.flatnonzero(is_own))


def test_the_next_item_is_made_while_the_last_is_in_use_and_no_further_one():
    made, has_second = [], threading.Event()

    def signalling():
        yield 0
        has_second.set()
        yield 1
        raise KeyError("third")

    with made_ahead(signalling()) as ahead:
        assert next(ahead) == 0
        assert has_second.wait(30)
        assert next(ahead) == 1
        with pytest.raises(KeyError, match="third"):
            next(ahead)
    with made_ahead(made.append(number) for number in range(9)) as ahead:
        next(ahead)
    assert made == [0, 1]


def test_a_file_is_decompressed_once_if_there_is_room_and_the_output_is_the_same(monkeypatch):
    halves()
    readings, read = Counter(), decompressed.read_pieces
    monkeypatch.setattr(
        decompressed, "read_pieces", lambda las: readings.update([las.path.name]) or read(las)
    )
    assert predict("once") == 0
    assert readings == {"a.laz": 1, "b.laz": 1}
    readings.clear()
    monkeypatch.setattr(decompressed, "_MAX_BYTES", 0)
    assert predict("thrice") == 0
    assert readings == {"a.laz": 3, "b.laz": 3}  # to outline, to predict and to write
    assert all(Path("once", n).read_bytes() == Path("thrice", n).read_bytes() for n in readings)


def test_the_kept_points_of_a_file_that_has_changed_are_not_used():
    files, path = decompressed.DecompressedFiles(), Path("a.laz")
    files.want([path])
    for seed in (0, 1):
        saved(terrain(seed=seed), path)
        for _ in range(2):
            rows = np.concatenate(list(files.pieces(open_las(path))))
            assert rows.tobytes() == laspy.read(path).points.array.tobytes()


def test_ending_a_job_stops_the_next_files_prediction_too(monkeypatch):
    halves()
    tiles, run, is_ahead = Counter(), Predictor._run, threading.Event()

    def slowly(*arguments):
        is_main = threading.current_thread() is threading.main_thread()
        tiles[is_main] += 1
        if not is_main:
            is_ahead.set()
            time.sleep(0.5)
        return run(*arguments)

    def ended(*_):
        assert is_ahead.wait(30)
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Predictor, "_run", slowly)
    monkeypatch.setattr(writer, "write_pieces", ended)
    with pytest.raises(SystemExit, match="143"):
        predict("out", "data.tile_points=300", "data.tile_margin=2")
    assert tiles[False] < tiles[True] / 2
    assert os.listdir("out") == []
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("sparselight")]


def test_the_next_files_progress_bar_stays_out_of_a_log(capsys):
    def bar():
        with point_progress("Predicting b.laz", 10):
            tqdm.write("Wrote a.laz")

    thread = threading.Thread(target=bar)
    thread.start()
    thread.join()
    printed = capsys.readouterr()
    assert (printed.out, "b.laz" in printed.err) == ("Wrote a.laz\n", False)


def test_our_decoder_gets_the_sites_and_a_users_gets_the_points(monkeypatch):
    class Mine(ClassDecoder):
        pass

    counts, decode = [], ClassDecoder.decode
    monkeypatch.setattr(
        ClassDecoder, "decode", lambda own, x: counts.append(len(x)) or decode(own, x)
    )
    scan, predictor = saved(terrain(), Path("a.laz")), Predictor(MODEL)
    by_site = predictor(scan)
    predictor.decoders = predictor.decoders.mapped(lambda _, own: Mine(own.names, own.per_point))
    assert np.array_equal(predictor(scan).probabilities, by_site.probabilities)
    assert counts[0] < counts[1] == 6000
