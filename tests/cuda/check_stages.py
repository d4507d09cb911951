"""`run_on_gpu.py`: a rehearsal of every stage, and what happens when one goes wrong.

Run by `make test-stages`.
"""

import fcntl
import importlib.util
import os
import re
import subprocess
import sys
import warnings

import pytest
import run_on_gpu
import stage_sanitizer
import torch
from gpu_inputs import InputsOn
from run_on_gpu import HERE, ROOT

import sparselight as sl

CPU = torch.device("cpu")


def rehearse(tmp_path, *stages):
    report = tmp_path / "out/report.md"
    command = [sys.executable, run_on_gpu.__file__, *stages, "--tiny", "--report", report]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    text = report.read_text()
    assert statuses(text) == dict.fromkeys(["compile", *stages], "passed")
    assert (
        text.index("- GPU: none")
        < text.index(f"- torch: {torch.__version__[:4]}")
        < text.index("|")
    )
    return text


def statuses(report):
    return dict(re.findall(r"^\| (\w+) \| (.*) \| \d+ \|$", report, re.MULTILINE))


def test_a_rehearsal_of_the_fits_and_the_speed(tmp_path):
    report = rehearse(tmp_path, "fits", "speed")
    assert report.count("  train: ") == report.count("  predict: ") == 8
    assert len(re.findall(r"^plain PyTorch .*%", report, re.MULTILINE)) == 3
    if importlib.util.find_spec("spconv"):
        assert re.search(r"^spconv .*%", report, re.MULTILINE)


@pytest.fixture
def run(tmp_path):
    """Runs a stage for each piece of Python, and gives the exit status and the report."""

    def run_stages(limit=300, **stages):
        commands = {name: [sys.executable, "-c", code] for name, code in stages.items()}
        environment = os.environ | {"PYTHONPATH": str(HERE), "REPORT": str(tmp_path / "report.md")}
        status = run_on_gpu.run_stages(commands, environment, tmp_path / "report.md", "", limit)
        return status, (tmp_path / "report.md").read_text()

    return run_stages


def test_a_failure_is_in_the_report_before_the_next_stage_runs(run):
    status, report = run(
        first="raise ValueError('planted')",
        second="import os; assert 'ValueError: planted' in open(os.environ['REPORT']).read()",
    )
    assert statuses(report) == {"first": "failed with status 1", "second": "passed"}
    assert status == 1


def test_a_stage_that_hangs_is_stopped_with_its_children_and_says_where(tmp_path):
    """The child ignores every signal that it can, and holds a lock for as long as it lives."""
    code = f"""
import fcntl, os, signal, time
def stuck():
    while True: time.sleep(1)
if os.fork() == 0:
    signal.signal(signal.SIGABRT, signal.SIG_IGN)
    fcntl.flock(lock := open({str(tmp_path / "lock")!r}, "w"), fcntl.LOCK_EX)
    print("so far")
stuck()
"""

    class OnceItHangs:
        """A limit that is reached when the child has printed, however slow the machine is."""

        def __gt__(self, seconds):
            return "so far" not in (tmp_path / "report.md").read_text()

    commands = {"hangs": [sys.executable, "-c", code]}
    assert (
        run_on_gpu.run_stages(commands, os.environ, tmp_path / "report.md", "", OnceItHangs()) == 1
    )
    report = (tmp_path / "report.md").read_text()
    assert statuses(report) == {"hangs": "timed out"}
    assert re.search(r"(?s)so far.*line \d+ in stuck", report)
    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


WITHOUT_SANITIZER = """
import os, stage_sanitizer
os.environ.update(PATH="", CUDA_HOME="nowhere", SPARSELIGHT_TEST_CUDA="gpu")
stage_sanitizer.main(False)
"""
WITHOUT_HYPOTHESIS = (
    "import sys, stage_tests; sys.modules['hypothesis'] = None; stage_tests.main([])"
)


def test_a_missing_tool_is_skipped_with_how_to_get_it(run):
    status, report = run(sanitizer=WITHOUT_SANITIZER, tests=WITHOUT_HYPOTHESIS, last="pass")
    assert statuses(report) == {"sanitizer": "skipped", "tests": "skipped", "last": "passed"}
    assert "cuda-sanitizer-api" in report
    assert "pip install hypothesis" in report
    assert status == 0


def test_without_xdist_a_failed_test_is_printed_before_a_later_one_crashes(run, tmp_path):
    tests = tmp_path / "test_planted.py"
    tests.write_text("import os\ndef test_a(): assert 1 + 1 == 3\ndef test_b(): os._exit(9)\n")
    _, report = run(
        tests=f"""
import importlib.util, stage_tests
find_spec = importlib.util.find_spec
importlib.util.find_spec = lambda name: None if name == "xdist" else find_spec(name)
stage_tests.main([{str(tests)!r}])
"""
    )
    assert statuses(report) == {"tests": "failed with status 9"}
    assert "assert (1 + 1) == 3" in report
    assert "pip install pytest-xdist" in report


@pytest.mark.parametrize(
    ("words", "message"),
    [(["tests", "sped"], "unknown stage 'sped'"), (["--scene", "none.npy"], "is not a file")],
)
def test_a_mistake_is_refused_before_anything_runs(words, message, capsys):
    with pytest.raises(SystemExit):
        run_on_gpu.main(words)
    assert message in capsys.readouterr().err


def test_only_a_rehearsal_runs_without_a_gpu():
    assert "finds no GPU" in run_on_gpu.main([])


def test_every_stage_runs_by_default_and_the_benchmarks_get_the_scene():
    commands = run_on_gpu.commands_of(run_on_gpu.parse(["--scene", __file__]))
    assert list(commands) == ["compile", "tests", "fits", "sanitizer", "speed", "search"]
    assert [name for name in commands if str(commands[name][-1]) == __file__] == ["speed", "search"]


@pytest.mark.parametrize(
    ("lines", "status", "expected"),
    [
        ([stage_sanitizer.FINISHED, "ERROR SUMMARY: 0 errors"], 0, True),
        ([stage_sanitizer.FINISHED, "ERROR SUMMARY: 0 errors"], 1, False),
        ([stage_sanitizer.FINISHED, "ERROR SUMMARY: 10 errors"], 0, False),
        (
            [
                stage_sanitizer.FINISHED,
                "RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)",
            ],
            0,
            False,
        ),
        ([stage_sanitizer.FINISHED], 0, False),
        (["ERROR SUMMARY: 0 errors"], 0, False),
    ],
)
def test_the_sanitizer_is_clean_only_if_it_says_so_of_a_whole_run(lines, status, expected):
    sanitizer = [sys.executable, "-c", f"print(*{lines}); raise SystemExit({status})"]
    assert stage_sanitizer.is_clean("memcheck", sanitizer, []) == expected


def test_the_inputs_of_a_test_are_moved_but_not_an_operators_own_tensors():
    operator = compile("torch.ones(1)", "ops/operator.py", "eval")
    with InputsOn(torch.device("meta")):
        x, placed, own = (
            torch.randn(2, requires_grad=True),
            torch.ones(1, device="cpu"),
            eval(operator),
        )
        network = sl.build_network([{"submanifold_conv": 2}, "batch_norm"], in_channels=1, dim=1)
    assert (x.is_meta, x.is_leaf, x.requires_grad) == (True, True, True)
    assert all(tensor.is_meta for tensor in network.state_dict().values())
    assert placed.device == own.device == CPU


@pytest.fixture
def probes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.gpu_probes")


def test_kernels_that_overlap_count_once_as_busy_time(probes):
    spans = [(5000, 6000), (0, 2000), (500, 1000), (1500, 3000)]
    assert probes.busy_milliseconds(probes.Kernel("", *span) for span in spans) == 4


def test_synchronisations_are_counted_by_line(probes):
    def work():
        for message in ["called a synchronizing CUDA operation"] * 2 + ["another warning"]:
            warnings.warn(message, stacklevel=1)

    ((place, count),) = probes.synchronisations(work, CPU).items()
    assert (place.partition(":")[0], count) == ("cuda/check_stages.py", 2)


def test_a_step_that_disagrees_is_not_timed(probes, monkeypatch, capsys):
    from benchmarks import baseline, gpu

    convolve = baseline.convolve
    monkeypatch.setattr(baseline, "convolve", lambda *arguments: convolve(*arguments).flip(1))
    monkeypatch.setattr(gpu, "PARTS", [("Steps", gpu.show_contenders, ["float32"])])
    assert gpu.main(["--tiny"]) == 1
    printed = capsys.readouterr()
    assert "differs from plain PyTorch" in printed.err
    assert " ms" not in printed.out


# Far from the other rehearsal, so that xdist gives them to different workers.
def test_a_rehearsal_of_the_tests_and_the_sanitizer(tmp_path):
    report = rehearse(tmp_path, "tests", "sanitizer")
    assert re.search(r"\d+ passed", report)
    assert all(f"{tool}: clean" in report for tool in ("memcheck", "racecheck", "initcheck"))


def test_a_rehearsal_of_the_search(tmp_path):
    assert '("half", 32): Tiles(' in rehearse(tmp_path, "search")
