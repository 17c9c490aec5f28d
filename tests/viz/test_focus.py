"""One module alone, either direction, and pictures that can be read."""

import json
import math

import numpy as np
import pytest

import tinygrad_like as tl
from tests.viz.zoo import models


def recorded(case):
    with tl.debug():
        loss = case.loss()
        loss.backward()
    return loss


def norm(tensors):
    return math.sqrt(sum(float(each.square().sum()) for each in tensors))


def test_focus_draws_one_turn_with_its_own_gradients(lib, laid_out):
    case = models(lib)["translator"]()
    loss = recorded(case)
    for n in 0, 2:
        picture = laid_out(tl.draw(loss, focus=f"decoder.layers.{n}", depth=1))
        layer = case.model.decoder.layers[n]
        assert picture.clusters[0].text.startswith(f"decoder.layers.{n} TransformerDecoderLayer")
        expected = norm(p.grad for p in layer.linear1.parameters())
        assert f"weights {expected:.2g}" in picture.one("linear1 Linear").text
        assert picture.one("from encoder.layers.2.norm2").shape == "ellipse"
        assert not picture.having("head Linear")
    assert "× 3" in laid_out(tl.draw(loss, focus="decoder.layers")).clusters[0].text
    assert '"decoder.layers.1.' not in tl.explore(loss, focus="decoder.layers.0").html


def test_a_wrong_focus_gets_the_nearest_names():
    loss = recorded(models(tl)["translator"]())
    for wrong, right in (
        ("decoder.layer.1", "decoder.layers.1"),
        ("norm3", "decoder.layers.0.norm3"),
    ):
        with pytest.raises(ValueError, match=f"the nearest are '{right}'"):
            tl.draw(loss, focus=wrong)
    with pytest.raises(ValueError, match="no modules are known"):
        tl.draw(tl.ones(1, requires_grad=True).exp(), focus="a")
    with pytest.raises(TypeError, match="needs a module's name"):
        tl.draw(loss, focus=7)


def test_a_focus_says_where_a_nan_outside_it_arose(laid_out):
    model = tl.nn.Sequential(tl.nn.Linear(3, 3), tl.nn.Linear(3, 3))
    tl.nn.init.constant_(model[0].weight, math.inf)
    with tl.debug():
        y = model(tl.zeros(4, 3))
    assert "The first NaN is outside this picture, in 0." in laid_out(tl.draw(y, focus="1")).legend
    assert laid_out(tl.draw(y, focus="0")).one("first NaN").text.startswith("linear")


def size(diagram):
    return [float(each) for each in json.loads(diagram.pipe("json0"))["bb"].split(",")[2:]]


def test_direction():
    loss = recorded(models(tl)["resnet"]())
    (width, height), (across, down) = (size(tl.draw(loss, direction=x)) for x in ("TB", "LR"))
    assert width < height
    assert across > down
    with pytest.raises(ValueError, match="direction is 'sideways'"):
        tl.draw(loss, direction="sideways")


def test_convolutions_show_kernel_and_stride(lib, laid_out):
    x, weight = lib.randn(1, 2, 20, 20), lib.randn(2, 2, 5, 3, requires_grad=True)
    with tl.debug():
        y = lib.nn.functional.conv2d(x, weight, None, (2, 1))
        y = lib.nn.functional.max_pool2d(lib.nn.Conv2d(2, 2, 3, 2, groups=2)(y), 2)
        y = lib.nn.functional.conv1d(y.flatten(2), weight[..., 0][..., :3], stride=3)
    texts = " ".join(node.text for node in laid_out(tl.draw(y, depth=0)).nodes)
    for words in (
        "5×3, stride 2×1",
        "3×3, stride 2, groups 2",
        "2×2, stride 2",
        "kernel 3, stride 3",
    ):
        assert words in texts


@pytest.mark.parametrize("scale, mark", [(1, None), (1e-3, "1e-3"), (10, "100"), (0, "0")])
def test_a_colour_has_its_scale(laid_out, scale, mark):
    with tl.debug():
        (y := tl.ones(4, 4, requires_grad=True).exp().sum()).backward(tl.tensor(0.4 * scale))
    _, _, marks = laid_out(tl.draw(y)).legend.partition("|grad|")
    assert mark in marks.split() if mark else not marks


def crossed_titles(diagram):
    """By the places of the titles' words, and of points along the arrows."""
    layout, t = json.loads(diagram.pipe("json")), np.linspace(0, 1, 100)[:, None]
    curves = [np.array(x["points"]) for e in layout["edges"] for x in e["_draw_"] if x["op"] == "b"]
    pieces = [curve[i : i + 4] for curve in curves for i in range(0, len(curve) - 1, 3)]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    xs, ys = np.vstack([weights @ piece for piece in pieces]).T
    for cluster in layout["objects"][: layout["_subgraph_cnt"]]:
        for words in (each for each in cluster["_ldraw_"] if each["op"] == "T"):
            (x, y), width = words["pt"], words["width"]
            if ((x < xs) & (xs < x + width) & (y < ys) & (ys < y + 8)).any():
                yield words["text"]


@pytest.mark.parametrize("name", ["unet", "resnet", "translator", "experts", "gan", "gpt"])
def test_a_picture_fits_a_screen_and_arrows_keep_off_its_titles(gallery, name):
    tl.manual_seed(0)
    if name == "gpt":
        with tl.debug():
            (loss := gallery.Gpt()(gallery.text(12, 64)[0]).square().mean()).backward()
    else:
        loss = recorded(models(tl)[name]())
    diagram = tl.draw(loss)
    assert list(crossed_titles(diagram)) == []
    if name in ("unet", "resnet", "gpt"):
        width, height = size(diagram)
        assert width < 1920
        assert height < 1080
