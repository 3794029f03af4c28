"""The things on and around the island. Each stands at the origin and faces along Z."""

from __future__ import annotations

import numpy as np

from .geometry import Array, box, join, lathe, moved, rgb, sheet

_WHITE, _RED, _WOOD, _SLATE, _GLASS = rgb(0xFAF3E4, 0xDC2F28, 0x7A4A2A, 0x34405A, 0x24466E)
_LAMP = rgb(0xFFD860) * 4


def lighthouse() -> Array:
    tower = np.linspace((1.15, -0.5), (0.68, 5), 6)
    return join(
        lathe(tower, 16, np.array([[_RED], [_WHITE]]), bricks=0.5, smooth=True),
        lathe([(0.68, 4.8), (1.1, 5.1), (1.1, 5.3), (0, 5.3)], 12, _SLATE),
        lathe([(0.55, 5.3), (0.55, 6.1)], 12, np.vstack([_LAMP, _LAMP, _SLATE])),
        lathe([(0, 6.1), (0.85, 6.1), (0.45, 6.6), (0.08, 6.85), (0, 7.4)], 12, _RED),
        *(box((0, y, 0), (0.25, 0.42, 2.25 - 0.17 * y), _GLASS) for y in (1.1, 3.3)),
    )


def windmill() -> Array:
    return join(
        lathe([(1.3, -0.5), (0.8, 3)], 8, rgb(0xF0DDB8), bricks=0.6),
        lathe([(0, 3), (1.05, 3), (0.8, 3.7), (0, 4.3)], 8, rgb(0x2F6FA8), bricks=0.9),
        box((0, 0.4, 1), (0.55, 1, 0.35), _WOOD),
        box((0, 3.3, 0.9), (0.25, 0.25, 1), _WOOD),
        box((0, 2, 0), (1.85, 0.45, 0.35), _GLASS),
    )


def sails() -> Array:
    arm = join(box((0, 1.4, 0), (0.12, 2.8, 0.1), _WOOD), box((0.4, 1.7, 0), (0.7, 2.1, 0.04), _WHITE, bricks=1))
    return join(*(moved(arm, roll=quarter * np.pi / 2) for quarter in range(4)))


def house(wall: int, roof: int, tall: float) -> Array:
    eaves = np.array([[(x, tall + y, z) for x in (-1, 1)] for y, z in ((-0.1, 0.85), (0.8, 0), (-0.1, -0.85))])
    floors = np.arange(tall - 0.45, 0.3, -0.75)
    return join(
        box((0, tall / 2 - 0.5, 0), (1.7, tall + 1, 1.4), rgb(wall)),
        moved(box(0, (1.68, 0.98, 0.98), rgb(wall)), (0, tall, 0), tilt=np.pi / 4),  # the gables
        sheet(eaves, rgb(roof), eaves[..., :2] * (0.7, 1), smooth=False),
        box((0.5, tall + 0.6, 0.25), (0.25, 0.7, 0.25), _WHITE),
        box((0, 0.2, 0), (0.3, 0.9, 1.44), _WOOD),
        *(box((x, y, 0), (0.3, 0.36, 1.44), _GLASS) for x in (-0.5, 0.5) for y in floors),
        *(box((0, y, 0), (1.74, 0.36, 0.4), _GLASS) for y in floors),
    )


def pine(leaves: int) -> Array:
    tiers = [(0.1, -0.3), (0.1, 0.4), (0.75, 0.35), (0.3, 1.1), (0.58, 1.05), (0.18, 1.75), (0.38, 1.7), (0, 2.6)]
    return lathe(tiers, 6, np.array([[_WOOD], *[rgb(leaves)] * 6]))


def broadleaf(leaves: int) -> Array:
    crown = lathe([(0, -0.6), (0.6, -0.3), (0.6, 0.3), (0, 0.62)], 6, rgb(leaves) * [[1], [0.8]])
    clumps = ((0, 1.6, 0), 1.1), ((0.45, 1.15, 0.2), 0.85), ((-0.4, 1.15, -0.2), 0.9)
    trunk = lathe([(0.15, -0.3), (0.08, 1.2)], 4, _WOOD)
    return join(trunk, *(moved(crown, center, size, tilt=center[0] + 0.3) for center, size in clumps))


def boat(hull: int, stripe: int) -> Array:
    up, out = np.mgrid[0:1:6j, 0:1:4j]
    reach = out * (1 - up)
    sail = np.dstack([0.35 * np.sin(out * 2.5) * (1 - up**2), 0.65 + 2.7 * up, -1.5 * reach])
    bands = np.array([rgb(hull), [_WHITE], rgb(0xC8955A)])
    return join(
        moved(lathe([(0.6, -0.1), (0.95, 0.3), (1, 0.42), (0, 0.4)], 10, bands), size=(0.55, 1, 1.6)),
        box((0, 1.9, 0.2), (0.07, 3.2, 0.07), _WOOD),
        moved(sheet(sail, np.array([[_WHITE], rgb(stripe)])), (0, 0, 0.15), turn=-0.6),
        moved(sheet(sail, _WHITE), (0, 0, 0.28), (1, 0.88, -0.85), turn=0.3),
    )


def balloon(*gores: int) -> Array:
    dome = [(1.5 * np.cos(angle), 2.9 + 1.5 * np.sin(angle)) for angle in np.linspace(-0.6, np.pi / 2, 7)]
    rope = box((0, 0.65, 0.24), (0.04, 0.7, 0.04), _WOOD)
    return join(
        lathe([(0.3, 0.9), *dome], 16, rgb(*gores), smooth=True),
        box((0, 0.15, 0), (0.5, 0.4, 0.5), _WOOD),
        *(moved(rope, turn=(quarter + 0.5) * np.pi / 2) for quarter in range(4)),
    )
