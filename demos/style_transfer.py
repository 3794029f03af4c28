"""A 3D scene, stylized live by an ONNX model. Space shows the scene as it is, and Escape quits."""

from __future__ import annotations

import argparse
import sys
from typing import Any

import glfw
import moderngl

import texelnet as tn
from scene import Scene
from texelnet.cli import add_model_options, load_model


def open_window(width: int, height: int) -> Any:
    glfw.ERROR_REPORTING = "raise"
    try:
        glfw.init()
        glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 4)
        glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 3)
        glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
        window = glfw.create_window(width, height, "texelnet", None, None)
    except glfw.GLFWError as error:
        raise tn.DeviceError(f"expected a window with OpenGL 4.3 or newer, got: {error}") from None
    glfw.make_context_current(window)
    glfw.swap_interval(1)
    return window


def show(arguments: argparse.Namespace) -> None:
    model, other_inputs = load_model(arguments)
    window = open_window(*arguments.size)
    ctx = moderngl.get_context()
    scene = Scene(ctx)
    with tn.ImageEffect(model, ctx, precision=arguments.precision, render_scale=arguments.render_scale) as effect:
        frames = 0
        while frames != arguments.frames and not (
            glfw.window_should_close(window) or glfw.get_key(window, glfw.KEY_ESCAPE)
        ):
            start, size = glfw.get_time(), glfw.get_framebuffer_size(window)
            if 0 in size:  # minimized
                glfw.wait_events()
                continue
            frame = scene.render(size, start if arguments.time is None else arguments.time)
            ctx.screen.viewport = (0, 0, *size)
            if glfw.get_key(window, glfw.KEY_SPACE):
                tn.from_texture(frame).to_texture(ctx.screen)
            else:
                effect(frame, ctx.screen, **other_inputs)
            glfw.swap_buffers(window)
            glfw.poll_events()
            glfw.set_window_title(window, f"texelnet: {size[0]}×{size[1]}, {(glfw.get_time() - start) * 1e3:.1f} ms")
            frames += 1
    glfw.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="an image-to-image ONNX file")
    add_model_options(parser)
    parser.add_argument("--size", type=int, nargs=2, default=(960, 540), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--render-scale", type=float, default=1.0, help="run the model at this share of the size")
    parser.add_argument("--time", type=float, help="hold the animation at this second")
    parser.add_argument("--frames", type=int, help="quit after this many frames")
    try:
        show(parser.parse_args())
    except tn.Error as error:
        sys.exit(f"style_transfer: {error}")


if __name__ == "__main__":
    main()
