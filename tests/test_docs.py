"""The manual's examples run, its links lead somewhere, and its names exist."""

import re

import numpy as np
import onnx
import pytest
from PIL import Image

import texelnet as tn
from support import CARD, ROOT, Graph, pixels, texture, tiny_style
from texelnet.frontend.registry import OPERATORS

PAGES = {
    str(path.relative_to(ROOT)): path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("[ad]*/*.md")]
}


class Frames:
    """`while running` lasts for three."""

    count = 0

    def __bool__(self):
        self.count += 1
        return self.count % 4 > 0


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if "```python" in text])
def test_examples(ctx, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(OPERATORS, "LeakyRelu", list(OPERATORS["LeakyRelu"]))  # an example adds it again
    g, scene = Graph(), texture(ctx, np.tile(CARD, (4, 1, 1)))
    style = tiny_style()[1]
    style.graph.node[-1].op_type = "Exp"  # bright enough to show at any range
    onnx.save(style, "style.onnx")
    onnx.save(g.model(g.Flatten(g.GlobalAveragePool(g.noise(1, 3, 224, 224)))), "classifier.onnx")
    (tmp_path / "look.cube").write_text("LUT_1D_SIZE 2\n1 1 1\n0 0 0")
    monkeypatch.setattr(ctx, "_screen", screen := ctx.simple_framebuffer((40, 30)))
    screen.clear()
    names = {
        **{"tn": tn, "np": np, "ctx": ctx, "running": Frames(), "draw_scene": lambda framebuffer: None},
        **{"scene": scene, "scene_color": scene, "scene_fbo": ctx.framebuffer([scene], ctx.depth_texture(scene.size))},
        **{"pillow_image": Image.fromarray(CARD).resize((16, 16)), "vertex_shader": "#version 330\nvoid main() {}"},
        **{"sobel": g.normal(1, 1, 3, 3), "gain": 2.0, "mean": 0.5, "deviation": 0.2},
    }
    for example in re.findall(r"```python\n(.*?)```", PAGES[page], re.S):
        exec(example, names)
    assert pixels(screen)[..., :3].any() == ("ctx.screen" in "".join(re.findall(r"```python.*?```", PAGES[page], re.S)))


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), file
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_operators_that_stand_for_barracudas_exist():
    table, kept = PAGES["docs/barracuda.md"].split("in snake case:")
    snakes = [re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in re.findall(r"`(\w+)`", kept)]
    assert len(snakes) > 70 and {*snakes, *re.findall(r"ops\.(\w+)", table)} <= set(dir(tn.ops))
