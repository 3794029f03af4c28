import sys

import pytest

from benchmarks import networks, timing
from benchmarks.engines import onnxruntime_cpu
from benchmarks.suite import CASES, Case


@pytest.fixture
def wanted(monkeypatch):
    monkeypatch.setitem(CASES, "tiny", Case((24, 16), networks.espcn, output_range=(-2, 2)))
    return onnxruntime_cpu("tiny", CASES["tiny"].model()).run()


@pytest.mark.parametrize("engine", ["frame", "array", "ort-cpu"])
def test_a_right_engine_is_timed_and_a_wrong_one_is_not(ctx, wanted, engine):
    cell, line = timing.measure(engine, "fp32", "tiny", wanted, runs=2, profile=True)
    assert float(cell) > 0 and ("GB/s" in line) == (engine == "frame")
    assert timing.measure(engine, "fp32", "tiny", [wanted[0] + 0.1], runs=2, profile=False)[0] == "wrong"


def test_an_absent_peer_is_skipped(wanted, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    cell, line = timing.measure("ncnn", "fp32", "tiny", wanted, runs=2, profile=False)
    assert cell == "–" and line.startswith("skipped")
