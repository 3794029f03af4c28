"""Video files, through PyAV, which the extra `video` installs."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ..errors import InputError
from .terminal import progress, warn

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer, OutputContainer

_H264 = "libx264", {"crf": "18"}, "aac"
_VP9 = "libvpx-vp9", {"crf": "24", "b": "0", "cpu-used": "4", "row-mt": "1"}, "libopus"
_CODECS = {".mp4": _H264, ".m4v": _H264, ".mov": _H264, ".mkv": _H264, ".webm": _VP9}
# Sound that FFmpeg says these can hold, but that it then refuses, or that few players take.
_RECODED = {"mp4": ("pcm_", "mp2", "vorbis"), "mov": ("flac", "opus", "vorbis")}
WRITABLE = tuple(_CODECS)
READABLE = (*WRITABLE, ".3gp", ".avi", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".wmv", ".y4m")
_RGB, _BT709, _LIMITED_RANGE = 0, 1, 1  # FFmpeg's numbers


def frames(source: Path) -> Generator[Image.Image]:
    with _opened(source) as (container, stream):
        for frame in progress(container.decode(stream), "frame", _length(container, stream)):
            image = _upright(frame)
            image.info = {"duration": 1000 / float(stream.guessed_rate or 25), "loop": 0}
            yield image


def transcode(source: Path, target: Path, change: Callable[[Image.Image], Image.Image]) -> None:
    """Change each frame, and keep its time, the sound and the subtitles."""
    with _opened(source) as (container, stream):  # a header needs the result's size, before any packet
        first = next(container.decode(stream), None)
        if first is None:
            raise InputError(f"expected a video, but {str(source)!r} has no frames")
        size = change(_upright(first)).size
    import av

    codec, options, sound_codec = _CODECS[target.suffix.lower()]
    with _opened(source) as (container, stream), av.open(str(target), "w") as output:
        output.metadata.update(container.metadata)
        made: Any = output.add_stream(codec, stream.guessed_rate, options, time_base=stream.time_base)
        _configure(encoder := made.cctx, stream, first, size)
        carriers = _carriers(container, output, sound_codec)

        def decoded() -> Iterator[VideoFrame]:
            for packet in container.demux():
                if packet.stream is stream:
                    yield from stream.decode(packet)
                elif carry := carriers.get(packet.stream_index):
                    output.mux(carry(packet))

        timed = _timed(decoded(), stream)
        for frame in progress(timed, "frame", _length(container, stream)):
            result = av.VideoFrame.from_image(change(_upright(frame)).convert("RGB"))
            result.colorspace = encoder.colorspace
            result = result.reformat(
                encoder.width, encoder.height, encoder.pix_fmt, dst_color_range=_LIMITED_RANGE, interpolation=_exact()
            )
            result.pts, result.duration, result.time_base = frame.pts, frame.duration, stream.time_base
            output.mux(made.encode(result))
        output.mux(made.encode(None))


@contextmanager
def _opened(source: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    if not importlib.util.find_spec("av"):
        raise InputError("expected PyAV for video; install texelnet[video]")
    import av

    try:
        # FFmpeg would read the start of a relative name such as "clip:1.mp4" as a protocol.
        with av.open(str(source.absolute())) as container:
            if not isinstance(stream := container.streams.best("video"), av.VideoStream):
                raise InputError(f"expected a video, but {str(source)!r} has no pictures")
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"cannot convert the video {str(source)!r}: {error.strerror}") from None


def _length(container: InputContainer, stream: VideoStream) -> int | None:
    return stream.frames or round((container.duration or 0) / 1e6 * (stream.guessed_rate or 0)) or None


def _timed(frames: Iterator[VideoFrame], stream: VideoStream) -> Iterator[VideoFrame]:
    """With rising times, which not every container has."""
    period = max(round(1 / ((stream.guessed_rate or 25) * (stream.time_base or Fraction(1)))), 1)
    last = None
    for frame in frames:
        time = frame.best_effort_timestamp
        if time is None or (last is not None and time <= last):
            time = 0 if last is None else last + period
        frame.pts = last = time
        yield frame


def _turn(frame: VideoFrame) -> tuple[bool, int, int]:
    """What a player does: whether it swaps the axes, and then the directions of x and y."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5]
    swapped = bool(abs(b) > abs(a))
    x, y = (c, b) if swapped else (a, d)
    return swapped, -1 if x < 0 else 1, -1 if y < 0 else 1


def _upright(frame: VideoFrame) -> Image.Image:
    pixels, (swapped, x, y) = frame.to_ndarray(format="rgb24", interpolation=_exact()), _turn(frame)
    return Image.fromarray((pixels.swapaxes(0, 1) if swapped else pixels)[::y, ::x])


def _exact() -> Any:
    """FFmpeg's fast conversions darken a picture by a level or two."""
    from av.video.reformatter import Interpolation

    return Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def _configure(encoder: Any, stream: VideoStream, first: VideoFrame, size: tuple[int, int]) -> None:
    encoder.width, encoder.height = size
    odd = size[0] % 2 or size[1] % 2
    encoder.pix_fmt = "yuv444p" if odd and encoder.name == "libx264" else "yuv420p"  # H.264's 4:2:0 has even sides
    # With the source's own tags, or lack of them, a player treats the colours of both alike.
    from_rgb = first.colorspace == _RGB or first.format.is_rgb or first.format.has_palette
    encoder.colorspace, encoder.color_range = _BT709 if from_rgb else first.colorspace, _LIMITED_RANGE
    encoder.color_primaries, encoder.color_trc = first.color_primaries, first.color_trc
    if aspect := stream.sample_aspect_ratio:
        upright = 1 / aspect if _turn(first)[0] else aspect
        if encoder.name == "libx264":
            encoder.sample_aspect_ratio = upright
        else:  # VP9's pixels are square
            encoder.width = round(size[0] * upright)


def _carriers(container: InputContainer, output: OutputContainer, sound_codec: str) -> dict[int, Callable[[Any], Any]]:
    """By the index of a stream of sound or subtitles: what turns its packets into those of the output."""
    carriers, streams = {}, container.streams
    stream: Any
    for stream in itertools.chain(streams.audio, streams.subtitles):
        made: Any
        codec = stream.cctx and stream.cctx.codec.canonical_name
        if codec in output.supported_codecs and not codec.startswith(_RECODED.get(output.format.name, ())):
            made, carrier = output.add_stream_from_template(stream, opaque=True), _copier
        elif codec and stream.type == "audio":
            layout = f"{stream.cctx.channels}c"  # the usual order for so many channels
            made, carrier = output.add_stream(sound_codec, 48_000, layout=layout), _recoder
        else:
            warn(f"leaving out {stream.type} stream {stream.index}, which the new container cannot hold")
            continue
        made.metadata.update(stream.metadata)
        carriers[stream.index] = carrier(made)
    return carriers


def _copier(stream: Any) -> Callable[[Any], Any]:
    def copy(packet: Any) -> list[Any]:
        packet.stream = stream
        return [packet] if packet.size else []  # an empty one marks the end

    return copy


def _recoder(stream: Any) -> Callable[[Any], Any]:
    def recode(packet: Any) -> list[Any]:
        sounds = [*packet.decode(), *([] if packet.size else [None])]
        return [made for sound in sounds for made in stream.encode(sound)]

    return recode
