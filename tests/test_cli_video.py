import os
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from support import Graph
from texelnet.cli import main

av = pytest.importorskip("av")
RATE = Fraction(30000, 1001)
CORNERS = np.uint8([[[200, 40, 30], [30, 190, 60]], [[40, 50, 210], [220, 210, 40]]])


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_model(ctx, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    onnx.save(g.model(g.Sub(1.0, g.noise(1, 3, 8, 8))), "negative.onnx")


def film(name, size=(48, 32), times=range(6), codec="libx264", sound="aac", turn=None, title="", **settings):
    """Four colours, and a tone."""
    with av.open(os.path.abspath(name), "w") as output:
        output.metadata["title"] = title
        stream = output.add_stream(codec, RATE, width=size[0], height=size[1])
        for key, value in settings.items():
            setattr(stream.cctx, key, value)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            audio = output.add_stream(sound, 44100, layout="mono")
            tone = av.AudioFrame.from_ndarray(np.sin(np.arange(8820, dtype=np.float32) / 9)[None] / 2, "fltp", "mono")
            tone.sample_rate, tone.pts = 44100, 0
            output.mux([*audio.encode(tone), *audio.encode(None)])
        for time in times:
            frame = av.VideoFrame.from_image(Image.fromarray(CORNERS).resize(size, Image.Resampling.NEAREST))
            frame = frame.reformat(
                format=stream.cctx.pix_fmt,
                dst_colorspace=settings.get("colorspace"),
                dst_color_range=settings.get("color_range"),
            )
            frame.pts = time
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))


def decoded(name, **kind):
    with av.open(os.path.abspath(name)) as container:
        return list(container.decode(**kind))


def corners(frame):
    return frame.to_ndarray(format="rgb24")[[[5], [-6]], [5, -6]].astype(int)


def convert(source, target):
    assert main(["run", "negative.onnx", source, "-o", target]) == 0
    return decoded(target, video=0)


@pytest.mark.parametrize("target", ["out.MP4", "out.mkv", "out.webm"])
def test_size_rate_colours_and_sound_are_kept(target):
    film("in:1.MOV", (47, 33), pix_fmt="yuv444p")
    frames = convert("in:1.MOV", target)
    assert [(frame.width, frame.height) for frame in frames] == [(47, 33)] * 6
    np.testing.assert_allclose([frame.time - frames[0].time for frame in frames], np.arange(6) / float(RATE), atol=1e-3)
    np.testing.assert_allclose(corners(frames[3]), 255 - CORNERS, atol=6)
    with av.open(target) as container:
        assert container.streams.video[0].guessed_rate == RATE
    sounds = decoded(target, audio=0)
    assert sum(sound.samples / sound.rate for sound in sounds) == pytest.approx(0.2, abs=0.04)
    assert np.abs(sounds[4].to_ndarray()).max() == pytest.approx(0.5, abs=0.05)


def test_a_title_need_not_be_utf8():
    film("in.mkv", sound=None, title="Cafe")
    Path("in.mkv").write_bytes(Path("in.mkv").read_bytes().replace(b"Cafe", "Café".encode("latin-1")))
    assert len(convert("in.mkv", "out.mkv")) == 6 and b"Caf" in Path("out.mkv").read_bytes()


def test_uneven_times_are_kept():
    film("in.mp4", times=[0, 1, 5, 6, 20], sound=None)
    assert [frame.time for frame in convert("in.mp4", "out.mp4")] == [one.time for one in decoded("in.mp4", video=0)]


@pytest.mark.parametrize("settings", [{"colorspace": 1}, {"colorspace": 1, "color_range": 2}, {"color_range": 2}])
def test_colour_matrices_and_ranges(settings):
    film("in.mp4", sound=None, **settings)
    np.testing.assert_allclose(corners(convert("in.mp4", "out.mp4")[0]), 255 - CORNERS, atol=6)


@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (-90, False), (180, False), (0, True), (90, True)])
def test_frames_come_out_as_a_player_shows_them(degrees, mirrored):
    film("in.mp4", times=[0], sound=None, turn=(degrees, mirrored))
    [frame] = convert("in.mp4", "out.mp4")
    assert frame.rotation == 0 and (frame.width, frame.height) == ((32, 48) if degrees % 180 else (48, 32))
    want = np.rot90(CORNERS, degrees // 90)
    np.testing.assert_allclose(corners(frame), 255 - (want[:, ::-1] if mirrored else want), atol=6)


@pytest.mark.parametrize("target", ["out.mp4", "out.webm"])
def test_pixels_that_are_not_square(target):
    film("in.mp4", times=[0], sound=None, sample_aspect_ratio=Fraction(4, 3))
    [frame] = convert("in.mp4", target)
    with av.open(target) as container:
        assert frame.width * container.streams.video[0].sample_aspect_ratio / frame.height == 2


def test_other_containers_become_mp4_gif_or_arrays():
    os.mkdir("in")
    film("in/a.avi", codec="mpeg4", sound="pcm_s16le", bit_rate=10**6)
    assert main(["run", "negative.onnx", "in", "-o", "out"]) == 0 and len(decoded("out/a.mp4", video=0)) == 6
    assert decoded("out/a.mp4", audio=0)[0].format.name == "fltp"  # no longer PCM
    np.testing.assert_allclose(corners(convert("in/a.avi", "a.gif")[0]), 255 - CORNERS, atol=6)
    np.testing.assert_allclose(corners(convert("a.gif", "back.mp4")[0]), CORNERS, atol=8)
    assert main(["run", "negative.onnx", "in/a.avi", "-o", "a.npy"]) == 0
    assert np.load("a.npy").shape == (6, 1, 3, 32, 48)


def test_a_bad_video_or_no_pyav_is_one_message(monkeypatch, capsys):
    Path("in.mp4").write_bytes(b"no video")
    for message in "cannot convert the video 'in.mp4'", "install texelnet[video]":
        assert main(["run", "negative.onnx", "in.mp4", "-o", "out.mp4"]) == 1
        [line] = capsys.readouterr().err.splitlines()
        assert message in line and sorted(os.listdir()) == ["in.mp4", "negative.onnx"]
        monkeypatch.setitem(sys.modules, "av", None)
