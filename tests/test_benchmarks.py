import sys
from dataclasses import replace

import pytest

from benchmarks import networks, timing
from benchmarks.engines import onnxruntime_cpu
from benchmarks.suite import CASES, Case


@pytest.fixture
def wanted(monkeypatch):
    monkeypatch.setitem(CASES, "tiny", Case((1, 1, 16, 24), networks.espcn, output_range=(-2, 2)))
    return onnxruntime_cpu("tiny", CASES["tiny"].model()).run()


@pytest.mark.parametrize("engine", ["frame", "array", "ort-cpu"])
def test_a_right_engine_is_timed_and_a_wrong_one_is_not(ctx, wanted, engine):
    cell, line = timing.measure(engine, "fp32", "tiny", wanted, runs=2, profile=True)
    assert float(cell) > 0 and ("GB/s" in line) == (engine == "frame")
    assert timing.measure(engine, "fp32", "tiny", [wanted[0] + 0.1], runs=2, profile=False)[0] == "wrong"


SMALL = {"unet": (1, 3, 16, 24), "vit": (1, 3, 32, 48), "minilm": (1, 5, 24), "policy": (7, 32), "ops": (1, 3, 9, 11)}


@pytest.mark.parametrize("name", [*SMALL, "odd-channels", "effect"])
def test_each_kind_of_case_is_right_as_a_frame(ctx, monkeypatch, name):
    case = replace(CASES[name], shape=SMALL.get(name, (1, 3, 12, 16)))
    monkeypatch.setitem(
        CASES, name, replace(case, source=networks.odd_channels, output_range=(-2, 2)) if name == "effect" else case
    )
    wanted = onnxruntime_cpu(name, CASES[name].model()).run()
    cell, line = timing.measure("frame", "fp32", name, wanted, runs=1, profile=False)
    assert float(cell) > 0, line


def test_an_absent_peer_is_skipped(wanted, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    cell, line = timing.measure("ncnn", "fp32", "tiny", wanted, runs=2, profile=False)
    assert cell == "–" and line.startswith("skipped")
