"""pygame-ce: surfaces are drawn on the CPU as usual, then uploaded to textures in an OpenGL window."""

import moderngl
import pygame

import texelnet as tn
from network import glowing_edges
from quad import quad


def draw_scene(width: int, height: int, time: float) -> pygame.Surface:
    scene = pygame.Surface((width, height))
    scene.fill("cornflowerblue")
    pygame.draw.circle(scene, "gold", (width * 0.2, height * 0.25), height * 0.12)
    pygame.draw.rect(scene, "forestgreen", (0, height * 0.7, width, height))
    hub = pygame.Vector2(width * 0.65, height * 0.45)
    for angle in range(0, 360, 90):
        sail = pygame.Vector2(height * 0.35, 0).rotate(angle + time * 40)
        pygame.draw.polygon(scene, "darkred", [hub, hub + sail, hub + sail.rotate(30)])
    return scene


def show(surface: pygame.Surface, left: int) -> moderngl.Texture:
    """Draw a surface at the top of the window, and give its texture."""
    texture = ctx.texture(surface.size, 4, pygame.image.tobytes(surface, "RGBA", flipped=True))
    texture.use()
    ctx.screen.viewport = (left, window.size[1] - surface.height, *surface.size)
    picture.render()
    return texture


pygame.display.init()
pygame.font.init()
pygame.display.gl_set_attribute(pygame.GL_CONTEXT_MAJOR_VERSION, 4)
pygame.display.gl_set_attribute(pygame.GL_CONTEXT_MINOR_VERSION, 3)
pygame.display.gl_set_attribute(pygame.GL_CONTEXT_PROFILE_MASK, pygame.GL_CONTEXT_PROFILE_CORE)
window = pygame.Window("texelnet in pygame", (800, 300), opengl=True, resizable=True)
window.minimum_size = (200, 100)

ctx = moderngl.get_context()
ctx.gc_mode = "auto"
ctx.enable(moderngl.BLEND)
picture, clock = quad(ctx, "picture.frag"), pygame.Clock()
label = pygame.Surface((90, 30), pygame.SRCALPHA)
label.fill((200, 0, 100, 160))
label.blit(pygame.Font(None, 24).render("pygame", True, "white"), (8, 6))

with tn.Worker(glowing_edges(), ctx) as worker:
    while not any(event.type == pygame.QUIT for event in pygame.event.get()):
        half, height = window.size[0] // 2, window.size[1]
        scene = show(draw_scene(half, height, pygame.time.get_ticks() / 1000), 0)

        ctx.screen.viewport = (half, 0, half, height)
        worker.execute(tn.from_texture(scene))
        worker.peek_output().to_texture(ctx.screen)

        show(label, half)
        window.flip()
        clock.tick(60)
