"""An animated scene to stylize: photo cubes that circle above a tiled floor."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import moderngl
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageOps

Matrix = NDArray[Any]

_HERE = Path(__file__).parent
_SKY, _FLOOR, _PHOTO = range(3)
_SATELLITES = 7


def _cube() -> Matrix:
    """Triangles of position, normal and texture coordinate."""
    rows = []
    for normal in (*np.eye(3), *-np.eye(3)):
        up = np.array([0, 0, 1] if normal[1] else [0, 1, 0])
        for u, v in (0, 0), (1, 0), (1, 1), (0, 0), (1, 1), (0, 1):
            rows.append([*(normal + np.cross(up, normal) * (2 * u - 1) + up * (2 * v - 1)), *normal, u, 1 - v])
    return np.array(rows, "f4")


def _placement(center: ArrayLike, size: ArrayLike, turn: float = 0, tilt: float = 0) -> Matrix:
    yaw = [[np.cos(turn), 0, np.sin(turn)], [0, 1, 0], [-np.sin(turn), 0, np.cos(turn)]]
    pitch = [[1, 0, 0], [0, np.cos(tilt), -np.sin(tilt)], [0, np.sin(tilt), np.cos(tilt)]]
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.array(yaw) @ pitch * size, center
    return matrix


def _camera(time: float, aspect: float) -> Matrix:
    near, far, focal = 0.1, 200, 2.0
    lens = np.diag([focal / aspect, focal, (far + near) / (near - far), 0])
    lens[2, 3], lens[3, 2] = 2 * far * near / (near - far), -1
    orbit = _placement((0, 1.6, 0), 1, time * 0.15, -0.14) @ _placement((0, 0, 7.5), 1)
    return lens @ np.linalg.inv(orbit)


class Scene:
    def __init__(self, ctx: moderngl.Context) -> None:
        self._ctx = ctx
        vertex, fragment = ((_HERE / "shaders" / f"scene.{kind}").read_text() for kind in ("vert", "frag"))
        self._program = ctx.program(vertex, fragment)
        self._cube = ctx.vertex_array(self._program, [(ctx.buffer(_cube()), "3f 3f 2f", "position", "normal", "uv")])
        self._photos = []
        for name in "astronaut", "chelsea", "coffee":
            photo = ImageOps.fit(Image.open(_HERE.parent / "assets" / f"{name}.png").convert("RGB"), (512, 512))
            self._photos.append(ctx.texture(photo.size, 3, photo.tobytes()))
            self._photos[-1].build_mipmaps()
        self._frame: moderngl.Framebuffer | None = None

    def render(self, size: tuple[int, int], time: float) -> moderngl.Framebuffer:
        frame = self._frame_of(size)
        frame.use()
        frame.clear()
        self._ctx.enable_only(moderngl.DEPTH_TEST)
        cubes = [((0.0, 1.7, 0.0), 1.05, time * 0.4 + 0.5, 0.0)]
        for number in range(_SATELLITES):
            angle = time * 0.3 + number * 2 * np.pi / _SATELLITES + 0.45
            center = (3.6 * np.sin(angle), 1 + 0.3 * np.sin(time + number * 2), 3.6 * np.cos(angle))
            cubes.append((center, 0.5, time * 0.7 + number, 0.4 * np.sin(time * 0.5 + number)))
        self._set("camera", _camera(time, size[0] / size[1]).T)
        self._set("casters", [(*center, radius) for center, radius, _, _ in cubes])
        self._draw(_SKY, _placement((0, 0, 0), 60))
        self._draw(_FLOOR, _placement((0, -1, 0), (60, 1, 60)))
        for number, cube in enumerate(cubes):
            self._photos[number % len(self._photos)].use()
            self._draw(_PHOTO, _placement(*cube))
        return frame

    def _frame_of(self, size: tuple[int, int]) -> moderngl.Framebuffer:
        if self._frame and self._frame.size != size:
            for old in self._frame, *self._frame.color_attachments, self._frame.depth_attachment:
                old.release()
            self._frame = None
        if not self._frame:
            self._frame = self._ctx.framebuffer([self._ctx.texture(size, 4)], self._ctx.depth_renderbuffer(size))
        return self._frame

    def _set(self, name: str, numbers: ArrayLike, dtype: str = "f4") -> None:
        uniform: Any = self._program[name]
        uniform.write(np.asarray(numbers, dtype).tobytes())

    def _draw(self, material: int, placement: Matrix) -> None:
        self._set("material", material, "i4")
        self._set("placement", placement.T)
        self._cube.render()
