"""The last file of `make test-arm`, whose other tests run on the Arm kernels."""

import pytest

import arm_bridge
from helpers import ARM_BUILD
from sparselight.cli import main
from sparselight.ops.cpu import library
from sparselight.ops.cpu.signatures import SIGNATURES


@pytest.mark.parametrize(
    ("processor", "extended"), [("cortex-a72", []), ("neoverse-n1", ["neon_dot"])]
)
def test_only_a_processor_with_dot_products_gets_their_build(processor, extended):
    features = arm_bridge.Server(ARM_BUILD, "neon", processor).sl_processor_features()
    assert [
        isa for bit, isa in enumerate(library._EXTENDED_ISAS) if features >> bit & 1
    ] == extended


@pytest.mark.parametrize("isa", arm_bridge.PROCESSORS)
def test_doctor_finds_each_family_of_kernels_right(isa, monkeypatch, capsys):
    monkeypatch.setattr(library, "active_isa", lambda: isa)
    assert main(["doctor"]) == 0, capsys.readouterr().out


def test_the_tests_before_this_one_have_run_every_kernel():
    absent_on_arm = {name for name in SIGNATURES if "bfloat16" in name}
    assert SIGNATURES.keys() - arm_bridge.called == absent_on_arm
