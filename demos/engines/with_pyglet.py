"""pyglet: a batch of shapes goes to a framebuffer, and the network fills the texture of a sprite."""

import pyglet
from pyglet import gl, shapes
from pyglet.image import Texture
from pyglet.image.buffer import Framebuffer
from pyglet.sprite import Sprite

import texelnet as tn
from network import glowing_edges

config = gl.Config(major_version=4, minor_version=3, double_buffer=True)
window = pyglet.window.Window(800, 300, "texelnet in pyglet", resizable=True, config=config)
window.set_minimum_size(200, 100)
worker = tn.Worker(glowing_edges())

batch, framebuffer = pyglet.graphics.Batch(), Framebuffer()
ground = shapes.Rectangle(0, 0, 1, 1, (34, 139, 34), batch=batch)
sun = shapes.Circle(0, 0, 36, color=(255, 215, 0), batch=batch)
star = shapes.Star(0, 0, 100, 40, 5, color=(139, 0, 0), batch=batch)
before, after = Sprite(Texture.create(1, 1)), Sprite(Texture.create(1, 1))
panel, label = shapes.Rectangle(0, 0, 90, 30, (200, 0, 100, 160)), pyglet.text.Label("pyglet")


@window.event
def on_resize(width: int, height: int) -> None:
    half = width // 2
    before.image = scene = Texture.create(half, height)
    after.image, after.x = Texture.create(half, height), half
    framebuffer.attach_texture(scene)
    ground.width, ground.height = half, height * 0.3
    sun.position, star.position = (half * 0.2, height * 0.75), (half * 0.65, height * 0.55)
    panel.position, label.position = (half, height - 30), (half + 8, height - 20, 0)


@window.event
def on_draw() -> None:
    framebuffer.bind()
    window.clear()
    batch.draw()
    framebuffer.unbind()

    worker.execute(tn.from_texture(before.image.get_texture().id))
    worker.peek_output().to_texture(after.image.get_texture().id)

    window.clear()
    for drawable in before, after, panel, label:
        drawable.draw()


def turn(elapsed: float) -> None:
    star.rotation += 40 * elapsed


gl.glClearColor(0.39, 0.58, 0.93, 1)
pyglet.clock.schedule_interval(turn, 1 / 60)
pyglet.app.run()
