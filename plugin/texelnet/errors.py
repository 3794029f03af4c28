"""Everything that texelnet raises on purpose."""


class Error(Exception):
    """The base of all texelnet errors."""


class ModelError(Error):
    """The model is malformed, uses something unsupported, or cannot run at the given size."""


class InputError(Error):
    """An argument has the wrong name, shape, dtype or value."""


class DeviceError(Error):
    """OpenGL is missing, too old or out of room, or an object was used in the wrong context."""
