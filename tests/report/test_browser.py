"""The page in headless Chromium, opened from a file with the network off."""

import json
import os
import shutil
import struct
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from selenium import webdriver
from selenium.webdriver.support.ui import Select, WebDriverWait

import placer
from placer.formats.summary import Entry, Result, Setting, Summary, write_summary

from .pages import HOSTILE, QUICK

pytestmark = pytest.mark.extras

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900"
)
PATIENCE_S = 120
NAME = '<a href="x">y<br>&amp;%{x}.npz'


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "these tests need chromium and chromedriver on PATH (Debian: chromium-driver)"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    # Chromium refuses to start its sandbox as root.
    for flag in FLAGS.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        chromium.set_network_conditions(offline=True, latency=0, throughput=0)
        yield chromium


@pytest.fixture(scope="module")
def shards_page(tmp_path_factory, make_model, make_trace):
    model = replace(make_model(num_experts=16, num_layers=3), name=HOSTILE)
    inputs = [make_trace(model, name=NAME), make_trace(model, seed=1)]
    plan = placer.solve(inputs, hardware=placer.Hardware(topology="torus:3x3"), options=QUICK, jobs=1).plan
    path = tmp_path_factory.mktemp("page") / "report.html"
    placer.write_report(plan, inputs, output=path, jobs=1)
    return path


def wait_for(browser, view):
    WebDriverWait(browser, PATIENCE_S).until(lambda _: find(browser, "body").get_attribute("data-shown") == view)


def find(browser, selector):
    return browser.find_element("css selector", selector)


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def visit(browser, path, view="figures-0"):
    """Open a page, which must draw every chart without an error or a request."""
    browser.get("about:blank")
    browser.get_log("performance")
    browser.get(path.as_uri())
    wait_for(browser, view)
    assert len(texts(browser, "figure .cartesianlayer")) == len(texts(browser, "figure")) > 0
    assert [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"] == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {each["params"]["request"]["url"] for each in events if each["method"] == "Network.requestWillBeSent"}
    assert {url for url in asked if not url.startswith("data:")} == {path.as_uri()}


def test_a_layer_is_chosen_from_the_menu_or_in_the_chart(browser, shards_page):
    visit(browser, shards_page)
    first = texts(browser, "#load .bartext")
    Select(find(browser, "select")).select_by_visible_text("Layer 2")
    wait_for(browser, "figures-2")
    assert [title[:7] for title in texts(browser, "#views .gtitle")] == ["Layer 2"] * 4
    assert texts(browser, "#load .bartext") != first

    middle = find(browser, "#layers .nsewdrag")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", middle)
    webdriver.ActionChains(browser).move_to_element(middle).pause(0.5).click().perform()
    wait_for(browser, "figures-1")
    assert Select(find(browser, "select")).first_selected_option.text == "Layer 1"


@pytest.mark.parametrize("chart", ["load", "co-activation"])
def test_figures_are_saved_as_png_and_svg(browser, shards_page, tmp_path, chart):
    visit(browser, shards_page)
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    png, svg = (tmp_path / f"{chart}-layer-0.{kind}" for kind in ("png", "svg"))
    for path in (png, svg):
        button = find(browser, f"button[data-chart={chart}][value={path.suffix[1:]}]")
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", button)
        button.click()
        WebDriverWait(browser, PATIENCE_S).until(lambda _, path=path: path.exists() and path.stat().st_size)
    size = find(browser, f"#{chart}").size
    assert struct.unpack(">x3s12xII", png.read_bytes()[:24]) == (b"PNG", 3 * size["width"], 3 * size["height"])
    assert png.stat().st_size > 50_000  # A blank one has a few thousand bytes.
    assert "Layer 0. " in "".join(ElementTree.parse(svg).getroot().itertext())


def test_names_stay_text(browser, shards_page):
    visit(browser, shards_page)
    assert find(browser, "h1").text == f"{HOSTILE} on torus:3x3"
    assert texts(browser, "#workloads .ytick") == [NAME, "trace"]
    assert texts(browser, "img, a, h1 b") == []


def test_replicas_are_drawn(browser, tmp_path, make_model, make_trace):
    trace, options = make_trace(make_model(num_experts=32)), placer.ReplicaOptions(effort="quick")
    cluster = replace(placer.read_cluster("h100-cluster"), name=HOSTILE)
    plan = placer.solve_replicas(trace, ranks=16, slots=48, cluster=cluster, options=options, jobs=1).plan
    placer.write_report(plan, trace, output=tmp_path / "report.html", jobs=1)
    visit(browser, tmp_path / "report.html")
    assert sorted(map(int, texts(browser, "#placement .bartext"))) == sorted(plan.layers[0].ravel())
    assert HOSTILE in texts(browser, "#comparison .gtitle")[0]


def test_a_sweep_is_drawn_for_the_chosen_input(browser, tmp_path):
    def job(name, slots):
        result = Result(
            model=name, basis="held-out", unit="balance", value=1 + 1 / slots, error=None, floor=1, baselines=()
        )
        return Entry(input=name, setting=Setting(slots=slots), status="solved", result=result)

    jobs = tuple(job(name, slots) for name in ("chat", NAME) for slots in (8, 16))
    write_summary(Summary(kind="replicas", swept=("slots",), jobs=jobs), tmp_path)
    placer.write_report(tmp_path, output=tmp_path / "sweep.html")
    visit(browser, tmp_path / "sweep.html", "figures-1")
    menu = Select(find(browser, "select"))
    assert [option.text for option in menu.options] == ["chat", NAME]
    menu.select_by_index(1)
    wait_for(browser, "figures-2")
    assert texts(browser, "#by-slots .gtitle")[0].endswith(NAME)
    assert texts(browser, "#gains .ytick text") == ["chat", NAME]
    assert texts(browser, "img, a") == []
