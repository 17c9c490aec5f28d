"""The page, in a real browser. Every test also holds it to no errors and no requests."""

import math
import shutil

import pytest

import tinygrad_like as tl
from tests.viz.zoo import models
from tinygrad_like import nn

pytestmark = pytest.mark.slow
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET.split())
        yield browser
        browser.close()


class Reader:
    """Does what a person would, and tells what they would see."""

    def __init__(self, page, folder):
        self.page, self.file = page, folder / "model.html"

    def open(self, explorer):
        explorer.save(self.file)
        self.page.goto(self.file.as_uri())
        return self

    def box(self, name):
        return self.page.locator(".box", has=self.page.get_by_text(name, exact=True)).first

    def click(self, *names):
        for name in names:
            self.box(name).get_by_text(name, exact=True).click()

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)

    def find(self, words):
        self.press("/")
        self.page.keyboard.type(words)
        self.press("Enter")

    def text(self, selector):
        return " ".join(self.page.locator(selector).inner_text().split())

    @property
    def trail(self):
        return self.page.locator("#trail button").all_inner_texts()[1:]

    @property
    def title(self):
        return self.text("#panel h1")

    def fill(self, name):
        return self.box(name).locator(".body").get_attribute("fill")


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1300, "height": 1100})


@pytest.fixture
def reader(tab, tmp_path):
    complaints, requests = [], []
    listeners = {"console": complaints.append, "pageerror": complaints.append}
    listeners |= {"dialog": complaints.append, "request": requests.append}
    listeners = {event: lambda x, add=add: add(x) for event, add in listeners.items()}
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield (reader := Reader(tab, tmp_path))
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert [*map(str, complaints)] == []
    assert {each.url for each in requests} == {reader.file.as_uri()}


def explored(case, **options):
    with tl.debug():
        loss = case.loss()
        loss.backward()
    return tl.explore(loss, model=case.model, names={"loss": loss}, **options)


@pytest.fixture(scope="module")
def translator():
    tl.manual_seed(0)
    return explored(models(tl)["translator"](layers=4))


def test_open_step_and_go_back(reader, lib):
    reader.open(explored(models(lib)["translator"](layers=4)))
    assert reader.trail == ["Translator"]
    reader.click("decoder")
    assert "× 4" in reader.box("layers.0").text_content()
    reader.page.get_by_label("Next turn").click()
    reader.click("layers.1", "linear1")
    assert (reader.trail[1:], reader.title) == (["decoder", "layers.1"], "decoder.layers.1.linear1")
    first = reader.text("#panel")
    reader.page.get_by_label("Next turn").click()
    assert (reader.text("#turn"), reader.title) == ("turn 3 of 4", "decoder.layers.2.linear1")
    assert reader.text("#panel") != first.replace("layers.1", "layers.2")
    reader.page.get_by_label("Go back up").click()
    assert (reader.trail[1:], reader.title) == (["decoder"], "decoder.layers.2")
    reader.page.go_back()
    reader.page.locator("#trail", has_text="layers.2").wait_for()
    reader.page.locator("#trail button").first.click()
    assert reader.trail == []
    assert reader.box("loss").is_visible()


def test_only_a_parameter_is_called_frozen(reader, lib):
    model, x = lib.nn.Linear(4, 2), lib.randn(5, 4)
    with tl.debug():
        y = model(x).relu()
    reader.open(tl.explore(y, names={"x": x}, model=lib.nn.Sequential(model)))
    assert "frozen" not in reader.box("x").text_content()


def test_a_box_tells_its_shapes_settings_statistics_and_line(reader, lib):
    model, x = lib.nn.Sequential(lib.nn.Conv2d(2, 4, 3, 2), lib.nn.Tanh()), lib.randn(5, 2, 9, 9)
    with tl.debug():
        loss = model(x).sum()  # the line
        loss.backward()
    reader.open(tl.explore(loss)).click("0")
    weight, gradient = model[0].weight.detach(), model[0].weight.grad
    panel = reader.text("#panel")
    for expected in (
        *("float32 (5, 4, 4, 4)", "float32 (5, 2, 9, 9)", "stride=(2, 2)", "parameters 76"),
        *("multiply-adds 5.76 k", "test_explorer.py:", "loss = model(x).sum() # the line"),
        f"0.weight float32 (4, 2, 3, 3) value gradient norm {weight.norm():.3g}",
        f"max {weight.max():.3g} {gradient.max():.3g} mean {weight.mean():.3g}",
        f"std {weight.std(unbiased=False):.3g} {gradient.std(unbiased=False):.3g}",
    ):
        assert expected in panel
    assert "tests/viz" not in reader.file.read_text("utf-8")


def test_search(reader, translator):
    reader.open(translator).find("encoder.layers.3.NORM2")
    assert (reader.trail[1:], reader.title) == (["encoder", "layers.3"], "encoder.layers.3.norm2")
    reader.find("decoder 2 linear2.bias")
    assert reader.title == "decoder.layers.2.linear2"
    reader.page.get_by_label("Search by name").fill("multihead_attn")
    reader.page.locator("#matches [role=option]").nth(1).click()
    assert reader.title == "decoder.layers.1.multihead_attn"
    reader.page.get_by_label("Search by name").fill("no such")
    assert reader.text("#matches") == "Nothing has that name."


def test_the_keyboard_alone(reader, translator):
    reader.open(translator).press("ArrowUp ArrowUp ArrowUp")
    assert reader.title == "decoder"
    reader.press("Enter ArrowUp ArrowUp ArrowLeft Enter")
    assert reader.trail[1:] == ["decoder", "layers.3"]
    reader.press("Backspace Escape")
    assert (reader.trail, reader.title) == (["Translator"], "decoder")
    reader.press("Tab")
    assert reader.title == "head"
    reader.press("c")
    assert reader.text("#scale").startswith("multiply-adds")


def test_pan_and_zoom(reader, translator):
    mouse, box = reader.open(translator).page.mouse, reader.box("decoder")
    start = box.bounding_box()
    mouse.move(start["x"] + 20, start["y"] + 20)
    mouse.down()
    mouse.move(start["x"] + 70, start["y"] + 50, steps=3)
    mouse.up()
    assert box.bounding_box()["x"] == pytest.approx(start["x"] + 50, abs=2)
    assert reader.trail == ["Translator"]  # a drag opens nothing
    mouse.wheel(0, -400)
    reader.page.locator("#world:not([transform*='scale(1.35)'])").wait_for()
    assert box.bounding_box()["width"] > 1.5 * start["width"]
    reader.press("0 Shift+ArrowDown")
    assert box.bounding_box()["y"] == pytest.approx(start["y"] - 80, abs=2)


def test_colours_follow_the_choice_and_have_a_scale(reader):
    model = nn.Sequential(nn.Linear(200, 200), nn.Sigmoid(), nn.Linear(200, 2), nn.Tanh())
    with tl.debug():
        (loss := model(tl.randn(3, 200)).sum() * 1e-9).backward()
    reader.open(tl.explore(loss))
    red, _, blue = bytes.fromhex(reader.fill("0")[1:])
    assert blue > red + 50
    assert "1e-10" in reader.text("#scale")
    reader.page.get_by_label("Colour by").select_option("arithmetic")
    assert "120 k, 99%" in reader.box("0").text_content()
    assert reader.fill("1") == "rgb(255 255 255)" != reader.fill("0")
    reader.page.get_by_label("Colour by").select_option("memory")
    assert "2.34 KiB" in reader.box("1").text_content()
    assert reader.text("#scale").startswith("kept for backward")


def test_jump_to_the_first_nan(reader, lib):
    case = models(lib)["translator"](layers=4)
    with lib.no_grad():
        case.model.decoder.layers[2].linear2.weight[0, 0] = math.nan
    reader.open(explored(case))
    assert "first NaN" in reader.box("decoder").text_content()
    reader.page.get_by_role("button", name="Go to the first NaN").click()
    assert (reader.trail[-1], reader.title) == ("layers.2", "decoder.layers.2.linear2")


def test_names_stay_text(reader):
    names = (
        "</script><img src=x onerror=alert(1)>",
        "<!--<script>",
        "$data \\N &amp; 模型\u2028\ud800",
    )
    model, x = (
        nn.ModuleDict({name: nn.Linear(2, 2 + n) for n, name in enumerate(names)}),
        tl.ones(2),
    )
    with tl.debug():
        ys = [layer(x) for layer in model.values()]
    reader.open(tl.explore(ys, model=model, names={names[0]: x})).find("<img")
    assert reader.title == names[0]
    assert reader.page.locator("img").count() == 0
    assert reader.box(names[1]).is_visible()


def test_in_a_notebook(reader, translator):
    reader.file.write_text(f"<meta charset=utf-8>{translator._repr_html_() * 2}", "utf-8")
    reader.page.goto(reader.file.as_uri())
    one, other = (reader.page.frame_locator("iframe").nth(n) for n in (0, 1))
    one.get_by_text("decoder", exact=True).click()
    assert [x.locator("#panel h1").inner_text() for x in (one, other)] == ["decoder", "Translator"]


def test_a_long_graph_without_modules_opens_in_pieces(reader):
    x = tl.tensor([0.5], requires_grad=True)
    with tl.debug():
        for n in range(1, 400):  # no stretch of these comes twice in a row
            x = (x.sin, x.cos, x.tanh)[n.bit_count() % 2 - (n - 1).bit_count() % 2]()
            x = (-x.exp()).log() if n == 300 else x
    reader.open(tl.explore(x, direction="LR")).press("n")
    assert (reader.title, reader.trail) == ("log", ["operations 273 to 306"])


@pytest.mark.parametrize("name", ["unet", "resnet", "experts", "gan"])
def test_every_scene_can_be_drawn(reader, lib, name):
    reader.open(explored(models(lib)[name]()))
    visit = (
        "items.slice(1).map((item) => (select(item), world.querySelector('.selected').ariaLabel))"
    )
    labels = reader.page.evaluate(visit)
    assert len(labels) > 20
    assert all(labels)


def test_a_transformer_of_24_layers_is_small_and_shares_its_drawings(tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    with tl.debug():
        (loss := nn.TransformerEncoder(layer, 24)(tl.randn(2, 8, 16)).square().sum()).backward()
    explorer = tl.draw(loss, tmp_path / "model.HTML")
    assert (tmp_path / "model.HTML").read_text("utf-8") == explorer.html
    assert len(explorer.html) < 1_000_000
    assert explorer.html.count('"frames":') < 12


def test_options_that_a_page_cannot_honour_are_refused(tmp_path):
    y = tl.ones(2, requires_grad=True).exp()
    with pytest.raises(TypeError, match="takes no depth"):
        tl.draw(y, tmp_path / "y.html", depth=1)
    with pytest.raises(ValueError, match="direction is 'up'"):
        tl.explore(y, direction="up")
    assert list(tmp_path.iterdir()) == []
