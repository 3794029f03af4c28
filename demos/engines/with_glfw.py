"""glfw and moderngl: a shader draws the scene, and the network's result goes straight to the window."""

import glfw
import moderngl
from PIL import Image, ImageDraw, ImageOps

import texelnet as tn
from network import glowing_edges
from quad import quad

glfw.init()
glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 4)
glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 3)
glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
window = glfw.create_window(800, 300, "texelnet in glfw", None, None)
glfw.set_window_size_limits(window, 200, 100, glfw.DONT_CARE, glfw.DONT_CARE)
glfw.make_context_current(window)
glfw.swap_interval(1)

ctx = moderngl.get_context()
ctx.gc_mode = "auto"
ctx.enable(moderngl.BLEND)
hills, picture = quad(ctx, "hills.frag"), quad(ctx, "picture.frag")
label = Image.new("RGBA", (90, 30), (200, 0, 100, 160))
ImageDraw.Draw(label).text((8, 6), "glfw", "white", font_size=16)
overlay = ctx.texture(label.size, 4, ImageOps.flip(label).tobytes())

scene = None
with tn.Worker(glowing_edges(), ctx) as worker:
    while not glfw.window_should_close(window):
        width, height = glfw.get_framebuffer_size(window)
        half = width // 2
        if not half * height:  # minimized
            glfw.wait_events()
            continue
        if not scene or scene.size != (half, height):
            scene = ctx.texture((half, height), 4)
            framebuffer = ctx.framebuffer(scene)
        framebuffer.use()
        hills.program["time"] = glfw.get_time()
        hills.render()

        ctx.screen.use()
        ctx.screen.viewport = (half, 0, half, height)
        worker.execute(tn.from_texture(scene))
        worker.peek_output().to_texture(ctx.screen)

        for texture, left in (scene, 0), (overlay, half):
            ctx.screen.viewport = (left, height - texture.height, texture.width, texture.height)
            texture.use()
            picture.render()
        glfw.swap_buffers(window)
        glfw.poll_events()
glfw.terminate()
