"""Panda3D: the scene graph goes to a texture buffer, and a draw callback fills the texture of a card."""

from direct.gui.DirectGui import DirectFrame, OnscreenImage, OnscreenText
from direct.showbase.DirectObject import DirectObject
from direct.showbase.ShowBase import ShowBase
from panda3d.core import NodePath, PythonCallbackObject, Texture, load_prc_file_data

import texelnet as tn
from network import glowing_edges

load_prc_file_data("", "win-size 800 300\nwindow-title texelnet in Panda3D\naudio-library-name null")
load_prc_file_data("", "textures-power-2 none")  # or Panda3D pads the buffer's texture
base = ShowBase()
gsg, world, worker = base.win.get_gsg(), NodePath("world"), None

ground, sun, panda = (base.loader.load_model(f"models/{name}") for name in ("misc/sphere", "misc/sphere", "panda"))
for model, position, scale in (ground, (0, 60, -12), (200, 60, 4)), (sun, (-32, 150, 20), 9), (panda, (5, 45, -9), 1):
    model.reparent_to(world)
    model.set_pos_hpr_scale(position, 0, scale)
ground.set_color(0.13, 0.55, 0.13)
sun.set_color(1, 0.84, 0)
panda.hprInterval(9, (360, 0, 0)).loop()

scene, result = Texture(), Texture()
buffer = base.win.make_texture_buffer("scene", 400, 300, scene)
buffer.set_clear_color((0.39, 0.58, 0.93, 1))
camera = base.make_camera(buffer)
camera.reparent_to(world)
cards = [OnscreenImage(texture, parent=base.pixel2d) for texture in (scene, result)]
panel = DirectFrame(base.pixel2d, frameSize=(0, 90, -30, 0), frameColor=(200 / 255, 0, 100 / 255, 160 / 255))
OnscreenText("Panda3D", pos=(45, -20), scale=18, fg=(1, 1, 1, 1), parent=panel)


def resize() -> None:
    half, height = max(base.win.get_x_size() // 2, 1), base.win.get_y_size()
    buffer.set_size(half, height)
    result.release_all()  # or it keeps its old size on the GPU
    result.setup_2d_texture(half, height, Texture.T_unsigned_byte, Texture.F_rgba8)
    result.prepare(gsg.get_prepared_objects())  # or it has no storage until it is first drawn
    camera.node().get_lens().set_aspect_ratio(half / height)
    for number, card in enumerate(cards):
        card.set_pos_hpr_scale((half * (number + 0.5), 0, -height / 2), 0, (half / 2, 1, height / 2))
    panel.set_x(half)


def name_of(texture: Texture) -> int:
    return texture.prepare_now(0, gsg.get_prepared_objects(), gsg).get_native_id()


def infer(_: object) -> None:
    global worker
    worker = worker or tn.Worker(glowing_edges())  # only here is the context sure to be current
    if scene.get_data_size_bytes(gsg.get_prepared_objects()):  # the buffer opens only after the first frame
        worker.execute(tn.from_texture(name_of(scene)))
        worker.peek_output().to_texture(name_of(result))


# This region is drawn after the buffer, and before the cards and the panel.
base.win.make_display_region().set_draw_callback(PythonCallbackObject(infer))
DirectObject().accept("window-event", lambda _: resize())
resize()
base.run()
