"""The part of OpenGL that moderngl does not offer, through ctypes."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_float, c_int, c_int64, c_ssize_t, c_ubyte, c_uint, c_void_p
from typing import Any

from .native import Binding

ACTIVE_TEXTURE = 0x84E0
BLEND_FACTORS = (0x80C9, 0x80C8, 0x80CB, 0x80CA)  # source and destination, of RGB and of alpha
COLOR_ATTACHMENT0 = 0x8CE0
COLOR_BUFFER_BIT = 0x4000
CURRENT_PROGRAM = 0x8B8D
DRAW_FRAMEBUFFER, DRAW_FRAMEBUFFER_BINDING = 0x8CA9, 0x8CA6
FRAMEBUFFER_COMPLETE, FRAMEBUFFER_SRGB = 0x8CD5, 0x8DB9
IMAGE_BINDING = (
    0x8F3A,
    0x8F3B,
    0x8F3C,
    0x8F3D,
    0x8F3E,
    0x906E,
)  # name, level, layered, layer, access, format
MAX_TEXTURE_SIZE = 0x0D33
NEAREST, LINEAR = 0x2600, 0x2601
PACK_ALIGNMENT, UNPACK_ALIGNMENT = 0x0D05, 0x0CF5
# Swap bytes, row length, skip rows and skip pixels, for packing and for unpacking; then skip images.
PIXEL_STORE_ZEROS = (0x0D00, 0x0D02, 0x0D03, 0x0D04, 0x0CF0, 0x0CF2, 0x0CF3, 0x0CF4, 0x806B, 0x806D)
PIXEL_PACK_BUFFER, PIXEL_UNPACK_BUFFER, ARRAY_BUFFER, QUERY_BUFFER = 0x88EB, 0x88EC, 0x8892, 0x9192
BUFFER_BINDINGS = {
    PIXEL_PACK_BUFFER: 0x88ED,
    PIXEL_UNPACK_BUFFER: 0x88EF,
    ARRAY_BUFFER: 0x8894,
    QUERY_BUFFER: 0x9193,
}
PRIMITIVE_RESTART_FIXED_INDEX, PRIMITIVE_RESTART, PRIMITIVE_RESTART_INDEX = 0x8D69, 0x8F9D, 0x8F9E
QUERY_RESULT, TIMESTAMP = 0x8866, 0x8E28
RASTERIZER_DISCARD = 0x8C89
READ_FRAMEBUFFER, READ_FRAMEBUFFER_BINDING = 0x8CA8, 0x8CAA
RENDERBUFFER, RENDERBUFFER_BINDING = 0x8D41, 0x8CA7
RENDERER, VERSION = 0x1F01, 0x1F02
SAMPLER_BINDING = 0x8919
SCISSOR_TEST = 0x0C11
SHADER_STORAGE_BUFFER, SHADER_STORAGE_BINDING = 0x90D2, 0x90D3
SHADER_STORAGE_START, SHADER_STORAGE_SIZE = 0x90D4, 0x90D5
SYNC_GPU_COMMANDS_COMPLETE, TIMEOUT_EXPIRED = 0x9117, 0x911B
TEXTURE0, TEXTURE_2D, TEXTURE_BINDING_2D = 0x84C0, 0x0DE1, 0x8069
TEXTURE_CUBE_MAP_SEAMLESS = 0x884F
TEXTURE_INTERNAL_FORMAT, TEXTURE_WIDTH = 0x1003, 0x1000
TEXTURE_MAG_FILTER, TEXTURE_MIN_FILTER, TEXTURE_MAX_LOD = 0x2800, 0x2801, 0x813B

_SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "ActiveTexture": (None, c_uint),
    "BindBuffer": (None, c_uint, c_uint),
    "BindBufferBase": (None, c_uint, c_uint, c_uint),
    "BindBufferRange": (None, c_uint, c_uint, c_uint, c_ssize_t, c_ssize_t),
    "BindFramebuffer": (None, c_uint, c_uint),
    "BindImageTexture": (None, c_uint, c_uint, c_int, c_ubyte, c_int, c_uint, c_uint),
    "BindRenderbuffer": (None, c_uint, c_uint),
    "BindSampler": (None, c_uint, c_uint),
    "BindTexture": (None, c_uint, c_uint),
    "BlendFuncSeparatei": (None, *[c_uint] * 5),
    "BlitFramebuffer": (None, *[c_int] * 8, c_uint, c_uint),
    "CheckFramebufferStatus": (c_uint, c_uint),
    "ClientWaitSync": (c_uint, c_void_p, c_uint, c_int64),
    "CopyImageSubData": (None, *[c_uint, c_uint, *[c_int] * 4] * 2, *[c_int] * 3),
    "DeleteQueries": (None, c_int, c_void_p),
    "DeleteSync": (None, c_void_p),
    "Disable": (None, c_uint),
    "Disablei": (None, c_uint, c_uint),
    "Enable": (None, c_uint),
    "Enablei": (None, c_uint, c_uint),
    "FenceSync": (c_void_p, c_uint, c_uint),
    "Flush": (None,),
    "FramebufferRenderbuffer": (None, *[c_uint] * 4),
    "FramebufferTexture": (None, c_uint, c_uint, c_uint, c_int),
    "GenFramebuffers": (None, c_int, c_void_p),
    "GenQueries": (None, c_int, c_void_p),
    "GenSamplers": (None, c_int, c_void_p),
    "GetInteger64i_v": (None, c_uint, c_uint, c_void_p),
    "GetIntegerv": (None, c_uint, c_void_p),
    "GetQueryObjecti64v": (None, c_uint, c_uint, c_void_p),
    "GetSamplerParameteriv": (None, c_uint, c_uint, c_void_p),
    "GetString": (c_char_p, c_uint),
    "GetTexLevelParameteriv": (None, c_uint, c_int, c_uint, c_void_p),
    "GetTexParameteriv": (None, c_uint, c_uint, c_void_p),
    "IsEnabled": (c_ubyte, c_uint),
    "IsEnabledi": (c_ubyte, c_uint, c_uint),
    "IsProgram": (c_ubyte, c_uint),
    "IsSampler": (c_ubyte, c_uint),
    "PixelStorei": (None, c_uint, c_int),
    "PrimitiveRestartIndex": (None, c_uint),
    "QueryCounter": (None, c_uint, c_uint),
    "SamplerParameterf": (None, c_uint, c_uint, c_float),
    "UseProgram": (None, c_uint),
}


class Api:
    """`api.Name(...)` is `glName(...)`."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._narrow, self._wide = (c_int * 4)(), (c_int64 * 4)()

    def __getattr__(self, name: str) -> Any:
        function = ctypes.CFUNCTYPE(*_SIGNATURES[name])(self._binding.load_opengl_function(f"gl{name}"))
        setattr(self, name, function)
        return function

    def get(self, parameter: int) -> int:
        self.GetIntegerv(parameter, self._narrow)
        return self._narrow[0]

    def get_indexed(self, parameter: int, index: int) -> int:
        return self.ask_wide(self.GetInteger64i_v, parameter, index)

    def ask(self, function: Any, *arguments: int) -> int:
        """Call a function whose last argument receives one integer."""
        function(*arguments, self._narrow)
        return self._narrow[0]

    def ask_wide(self, function: Any, *arguments: int) -> int:
        function(*arguments, self._wide)
        return self._wide[0]
