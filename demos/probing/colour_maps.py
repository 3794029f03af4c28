"""LUTs from a value to a colour."""

import numpy as np

import texelnet as tn


def _ramp(*colours: str) -> tn.Lut:
    """A table that is one entry thick in blue and green, so only red picks the colour."""
    entries = np.frombuffer(bytes.fromhex("".join(colours)), np.uint8)
    return tn.Lut(entries.reshape(1, 1, -1, 3) / np.float32(255))


COLOUR_MAPS = {
    "fire": _ramp("05020f", "3a1070", "a82a68", "f0602a", "fbb830", "fffbd0"),
    "sea": _ramp("080c28", "16407c", "18889c", "58cc90", "f4f890"),
    "cold-hot": _ramp("1840b0", "80b0f0", "f4f4f4", "f49868", "b01020"),
    "grey": _ramp("000000", "ffffff"),
}
