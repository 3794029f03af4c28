import numpy as np
import pytest
from PIL import Image

import texelnet as tn
from support import CARD, Graph, nchw, oracle, photo, pixels, texture, tiny_style


def test_an_effect_pads_to_the_size_that_the_model_needs_and_crops(ctx):
    _, model = tiny_style()
    array, target = (
        (photo("chelsea", (31, 19))[0].transpose(1, 2, 0) * 255).astype("u1"),
        ctx.texture((31, 19), 4),
    )
    with tn.ImageEffect(tn.load(model), ctx) as effect:
        effect(texture(ctx, array), target)
    [want] = oracle(model, {"image": nchw(np.pad(array, [(0, 1), (0, 1), (0, 0)], "reflect"))}).values()
    np.testing.assert_allclose(pixels(target)[..., :3], want[0, :, :19, :31].transpose(1, 2, 0) * 255, atol=0.52)


@pytest.mark.parametrize(("scale", "bias"), [(1.0, 0.0), (2.0, -1.0), (255.0, 0.0)])
def test_an_effect_probes_the_output_range(ctx, scale, bias):
    g = Graph()
    model = tn.load(g.model(g.Add(g.Mul(g.noise(1, 3, 9, 9), scale), bias)), dynamic=True)
    np.testing.assert_array_equal(tn.ImageEffect(model).process(Image.fromarray(CARD)), CARD)


def test_an_effect_will_not_guess_an_odd_range(ctx):
    g = Graph()
    with pytest.raises(tn.ModelError, match="give the model's output range"):
        tn.ImageEffect(tn.load(g.model(g.Mul(g.noise(1, 3, 9, 9), 8.0)))).process(Image.fromarray(CARD))


def test_an_effect_carries_colour_around_a_luma_model(ctx):
    g, colours = Graph(), CARD[..., :3] // 2
    model = tn.load(g.model(g.Add(g.noise(1, 1, 9, 9), 20 / 255)), dynamic=True, output_range=(0, 1))
    np.testing.assert_array_equal(tn.ImageEffect(model).process(Image.fromarray(colours)), colours + 20)


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (70, 3)])
def test_an_effect_keeps_the_size_of_tiny_pictures(ctx, size):
    assert tn.ImageEffect(tn.load(tiny_style()[1], output_range=(0, 1))).process(Image.new("RGB", size)).size == size


def test_an_effect_refuses_a_model_that_gives_no_picture(ctx):
    g = Graph()
    with pytest.raises(tn.ModelError, match=r"gives a picture, got an output of shape \(1, 243\)"):
        tn.ImageEffect(tn.load(g.model(g.Flatten(g.noise(1, 3, 9, 9))))).process(Image.fromarray(CARD))
