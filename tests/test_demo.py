"""The style demo in a real window, seen from outside through the X server."""

import subprocess
import sys
import time

import numpy as np
import onnx

from demos.scene import Scene
from support import ROOT, oracle, pixels, psnr, python, screenshot, tiny_style

SIZE = (320, 200)


def test_the_scene_is_an_upright_island_that_moves_and_takes_any_size(ctx):
    scene = Scene(ctx)
    first, later, _, again = (
        pixels(scene.render(size, second))[..., :3].astype(int)
        for size, second in ((SIZE, 1.0), (SIZE, 3.0), ((1, 77), 1.0), (SIZE, 1.0))
    )
    sky, sea = first[:10].mean((0, 1)), first[-10:].mean((0, 1))
    assert sky[2] > sky[0] + 30 and sea[2] > sea[0] + 30 and sky.mean() > sea.mean() + 30
    grass = first[..., 1] > first[..., ::2].max(2) + 30
    assert grass[SIZE[1] // 2 :].mean() > 0.05 > grass[: SIZE[1] // 2].mean()
    assert psnr(first, later, 255) < 30
    np.testing.assert_array_equal(first, again)


def test_the_window_shows_the_stylized_scene_the_right_way_up(ctx, display, tmp_path):
    scene = pixels(Scene(ctx).render(SIZE, 1.0))[..., :3]
    _, model = tiny_style()
    onnx.save(model, tmp_path / "style.onnx")
    [want] = oracle(model, {"image": scene.transpose(2, 0, 1)[None] / np.float32(255)}).values()
    want = want[0].transpose(1, 2, 0) * 255

    options = ["--model", tmp_path / "style.onnx", "--time", 1, "--size", *SIZE]
    command = map(str, [sys.executable, ROOT / "demos" / "style_transfer.py", *options])
    with subprocess.Popen(list(command), env=display, cwd=tmp_path) as demo:
        deadline, shown = time.monotonic() + 120, np.zeros_like(want)
        while demo.poll() is None and time.monotonic() < deadline and psnr(shown, want, 255) < 45:
            time.sleep(0.25)
            shown = screenshot(display, SIZE)
        demo.terminate()
    assert psnr(shown, want, 255) >= 45
    assert psnr(shown[::-1], want, 255) < 30 and psnr(shown[:, ::-1], want, 255) < 30


def test_a_bad_model_is_one_message():
    result = python(ROOT / "demos" / "style_transfer.py", "--model", ROOT / "README.md")
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "expected an ONNX model" in line
