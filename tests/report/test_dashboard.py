"""The site in Chromium. Loading Plotly takes most of the time, so the tests share their tabs."""

import http.server
import re
from contextlib import closing
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from benchkit.report.site.write import write_site
from benchkit.run.options.history import SiteOptions
from tests.support.browser import PHONE, Tab, chromium
from tests.support.cli import Checkout
from tests.support.counts import COUNT
from tests.support.dashboard import (
    AVERAGE,
    CROWD,
    ENERGY,
    FORMER,
    FORMULA,
    MARKUP,
    NET,
    PACED,
    RATE,
    STEP,
    SUSTAINED,
    WIDER,
    record_fleet,
)
from tests.support.history import branch_of, record_nights
from tests.support.loopback import Loopback, QuietHandler

URL = "https://example.invalid/a/b"
ON_ROCK = f"metric?name={NET}&board=rock"


class Files(QuietHandler, http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "no-store")  # two builds may share a second
        super().end_headers()


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    checkout = Checkout.create(tmp_path_factory.mktemp("fleet") / "project")
    commits, folder = record_fleet(checkout), checkout.root.parent / "my site"
    done = checkout.invoke("site", "--to", folder, "--repo-url", URL)
    assert done.stdout == f"{folder / 'index.html'}\n"
    assert "MIT License" in (folder / "plotly.LICENSE.txt").read_text()
    good, bad = commits[2 * STEP - 1], commits[2 * STEP + 1]
    return SimpleNamespace(address=folder.as_uri(), commits=commits, good=good, bad=bad)


@pytest.fixture(scope="module")
def shared_tab(browser, site):
    return Tab(browser, site.address)


@pytest.fixture
def tab(shared_tab):
    yield shared_tab
    shared_tab.check()


def middle_of_step(tab):
    box = tab.page.locator("#history .point[style*='rgb(194, 43, 53)']").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_the_overview_names_each_problem_and_links_to_it(tab, site):
    tab.open("")
    assert tab.texts(".verdict li") == [
        "1 bench failed in the last run: net.big.pass on rock.",
        f"1 budget is not met: {PACED} on rock.",
        f"7 series got slower and stayed slower: {PACED} on rock, {WIDER} on rock and 5 more.",
        f"1 series takes more instructions than before: {COUNT} on cortex-a55 (emulated).",
        "1 series is no longer measured: net.gone.evaltime.pass on rock.",
        f"1 series was worse in only the last run: {MARKUP} on rock.",
        "No run for over 2 days on pi.",
    ]
    assert tab.text("#budgets .row").endswith("it is 7 ms, and has to be < 5 ms")
    assert tab.texts("#slowdowns .row")[2:4] == [
        f"{RATE} rock · 2026-12-16 · 10.0 tok/s → 8.00 tok/s 20.0% slower",
        f"{NET} rock · 2026-12-16 · 9.96 ms → 11.9 ms 19.7% slower",
    ]
    assert not re.search(r"[+−-][\d.]+% (slower|faster)", tab.text())
    assert tab.text("#counts .row").endswith("158.0 M → 158.8 M 0.5% more instructions")
    assert "benchkit accept --name=" in tab.text(".command")
    assert tab.texts(".tile:has-text('pi (emulated)') .tag") == ["ok", "emulated"]
    assert len(tab.download("#slowdowns")) == 7
    tab.press("Show all 7")
    assert len(tab.texts("#slowdowns .row")) == 7
    tab.follow(tab.link("5 more"))
    assert len(tab.texts("#slowdowns .row")) == 7
    tab.follow(tab.page.locator(".verdict").get_by_role("link", name=WIDER))
    assert tab.text(".cause h2") == "New workload, 2026-12-19 selected"
    assert "Also changed a new workload" in tab.text(".cause")
    assert tab.traces("workload", "y") == [pytest.approx([10, 30])]


def test_a_board_leads_to_its_slowdowns_and_its_roofline(tab):
    tab.open("")
    tab.follow(tab.page.locator(".tile", has_text="7 slower"))
    assert len(tab.texts("#slowdowns .row")) == 7
    board = tab.address
    tab.follow(tab.page.locator("main .chip", has_text="series"))
    assert [("slower," in each) for each in tab.texts(".row")[:10]] == [True] * 8 + [False] * 2
    tab.back_to(board)
    tab.follow(tab.page.locator("main .chip", has_text="Roofline"))
    assert tab.traces("products", "y") == [[4], [400]]  # the CPU and the GPU


def test_a_step_gives_its_runs_its_causes_and_a_line_to_copy(tab, site):
    tab.open("events")
    tab.page.locator("summary b", has_text=re.compile("^2026-12-16")).click()
    tab.settle("date=2026-12-16")
    tab.follow(tab.page.locator(".row", has_text="rock").get_by_role("link", name=NET))
    assert tab.texts(".cause dd") == [
        f"2026-12-15 · commit {site.good}",
        f"2026-12-16 · commit {site.bad}",
        f"{site.good[:8]}..{site.bad[:8]}",
        f"kernel 6.1 → {MARKUP}",
        "No.",
    ]
    assert tab.page.locator(".cause dd a").evaluate_all("links => links.map(a => a.href)") == [
        f"{URL}/commit/{site.good}",
        f"{URL}/commit/{site.bad}",
        f"{URL}/compare/{site.good}...{site.bad}",
    ]
    assert tab.texts(".cause td") == [f"{MARKUP} Conv", "1.00 ms", "3.00 ms"]
    tab.page.evaluate("addEventListener('copy', () => window.copied = String(getSelection()))")
    tab.press("Copy", within=".command >> nth=0")
    assert tab.page.evaluate("copied") == (
        f"benchkit bisect --target rock --manifest nets.toml --metric {NET} "
        f"--good {site.good[:12]} --bad {site.bad[:12]}"
    )
    command = "benchkit bisect --metric 'a  b\tc\nd'"
    tab.page.evaluate("text => main.prepend(commandLine(text))", command)
    tab.press("Copy", within=".command >> nth=0")
    assert tab.page.evaluate("copied") == command
    (band,) = tab.traces("band", "y")
    assert 9.8 < min(band) < 9.97  # milliseconds
    assert 12.03 < max(band) < 12.3
    tab.open(f"metric?name={FORMER}&board=pi")
    assert tab.texts(".cause dd")[-1] == f"Yes, on 2026-12-18: {MARKUP}"
    assert tab.page.locator(".annotation-text").all_text_contents() == ["accepted"]
    assert f"was {FORMER}" in tab.text("h1 + .sub")


def test_a_step_across_a_pause_has_its_span_and_a_command_from_its_dates(tab):
    span = "2025-11-20 to 2026-12-20"
    tab.open("events?board=paused")
    assert tab.texts("summary b") == [span]
    tab.open(f"metric?name={NET}&board=paused")
    assert tab.texts(".row .name > a") == [f"{span}: step"]
    cause = tab.text(".cause")
    assert "185.0% slower" in cause
    assert "395 days apart" in cause
    assert "These runs have no recorded commit" in cause
    assert "--before=2025-11-20T00:00:00Z" in tab.texts(".command")[0]


def test_overlaid_boards_differ_and_stay_as_they_were_chosen(tab):
    tab.open(f"metric?name={NET}")
    lines = tab.traces("values", "line")
    assert len({each["color"] for each in lines}) == len(lines) == len(CROWD) + 3
    assert "Emulated: these times" not in tab.text()
    tab.press("No board")
    assert (tab.text(".readout"), tab.traces("values", "y")) == ("Choose a board.", [])
    tab.press("pi (emulated)")
    assert "Emulated: these times" in tab.text()
    tab.press("pi (emulated)")
    tab.open(tab.address[2:])
    assert tab.texts(".boards [aria-pressed=true]") == []
    tab.press("pi")
    tab.press("rock")
    assert [round(each[0]) for each in tab.traces("values", "y")] == [-17, -17]  # percent
    tab.follow(tab.page.locator(".row", has_text="rock").locator(".name > a"))
    assert tab.texts(".boards [aria-pressed=true]") == ["pi", "rock"]
    assert tab.text(".readout").startswith("rock · 2026-12-16")


def test_the_period_and_the_selected_run_are_shown_and_in_the_address(tab, site):
    def period():
        return [each.input_value() for each in tab.page.locator(".dates input").all()]

    tab.open(ON_ROCK)
    tab.press("30 days")
    assert tab.texts("[aria-label=Period] [aria-pressed=true]") == ["30 days"]
    assert period() == ["2026-11-25", "2026-12-25"]
    tab.key("#history", "ArrowLeft", "ArrowLeft", "+")
    assert tab.address.endswith("from=2026-12-09&to=2026-12-25&on=rock&day=2026-12-24")
    tab.open(tab.address[2:])
    assert tab.text(".readout") == f"rock · 2026-12-24 · 11.9 ms · {site.commits[-3][:8]}"
    tab.page.get_by_label("Last day").fill("2026-12-12")
    tab.key("[aria-label='Last day']", "Enter")
    assert tab.text(".readout").startswith("rock · 2026-12-12")
    assert "day=" not in tab.address
    assert tab.text(".cause h2") == "No change in view"
    assert tab.page.locator(".xtick").all_text_contents()[1:] == ["Dec 10", "Dec 11", "Dec 12"]
    tab.open(f"{ON_ROCK}&from=2020-01-01&to=2020-02-01&day=2026-12-24")
    assert tab.text(".readout") == "No run in this period."
    assert tab.text("main > .notice") == "There is no run of 2026-12-24 in this view."


def test_the_mouse_zooms_and_selects(tab, site):
    tab.open(ON_ROCK)
    box, mouse = tab.page.locator("#history").bounding_box(), tab.page.mouse
    mouse.move(box["x"] + 200, box["y"] + 40)
    mouse.down()
    mouse.move(box["x"] + 400, box["y"] + 40, steps=2)
    mouse.up()
    tab.settle("from=2026-11-2.&to=2026-12-0.$")
    assert tab.text(".readout").startswith(f"rock · {tab.address[-10:]}")
    # The delay is longer than Plotly allows between two clicks, as it is after a slow redraw.
    mouse.dblclick(box["x"] + 200, box["y"] + 200, delay=600)
    tab.settle("^(?!.*from=)")
    tab.open(ON_ROCK)
    x, y = middle_of_step(tab)
    mouse.move(x, y)
    expect(tab.page.locator(".hovertext")).to_contain_text("2026-12-16")
    # Plotly forgets the hovered point in the same way if the mouse moves just before the press.
    mouse.down()
    tab.page.evaluate("Plotly.Fx.unhover('history')")
    mouse.up()
    tab.settle("day=2026-12-16")
    assert tab.text(".cause h2") == "Step, 2026-12-16 selected"
    tab.press("log")
    mouse.click(x + 3 * (box["width"] - 60) / 40, middle_of_step(tab)[1] + 10)  # about 3 days on
    tab.settle("scale=log.*day=2026-12-(18|19|20)")
    for theme, colour in (("dark", "#191f29"), ("light", "#ffffff")):
        tab.press(f"Switch to the {theme} theme")
        assert tab.page.evaluate("document.querySelector('.chart').layout.plot_bgcolor") == colour


def test_an_address_with_something_unknown_says_so(tab):
    for view in ("events?", "series?", "hardware?", "compare?", "board?", f"metric?name={NET}&"):
        tab.open(f"{view}board=nope")
        assert tab.text("[role=alert]").startswith("There is no board called nope.")
        assert tab.texts(".card") == []
    for view, text in (
        ("hardware?board=pi", "No such run is recorded on pi."),
        (f"metric?name={RATE}&board=pi", "pi has no values of this metric."),
        ("events?date=2020-01-01", "There is no event on 2020-01-01."),
        ("compare?base=v9", "v9 is not a date"),
        ("nowhere", "There is no page called nowhere."),
    ):
        tab.open(view)
        assert text in tab.text()


def test_the_search_ignores_case_and_punctuation_and_names_its_filter(tab):
    for words, count in (("MobileNetV2", 3), ("mobilenet-v2", 3), ("llama 3.2", 1), ("tiny PI", 1)):
        tab.open(f"series?q={words}")
        assert len(tab.texts(".row")) == count
    tab.open("series?board=pi&q=llama")
    assert tab.text(".nothing").startswith("No series on pi has all of these words")
    tab.follow(tab.link("Show the 1 on other boards."))
    assert tab.texts(".row .name > a") == [RATE]


def test_enter_waits_for_the_results_of_the_search(tab):
    tab.open("")
    # The list of series has not arrived when Enter is pressed, however fast this machine is.
    hold = "() => { requestedScripts.set(`data/series.js?${document.body.dataset.build}`, %s) }"
    tab.page.evaluate("load('series').then(() => null)")
    tab.page.evaluate(hold % "new Promise(resolve => window.release = resolve)")
    tab.page.keyboard.press("/")
    tab.page.keyboard.type("ady07")
    tab.page.keyboard.press("Enter")
    held = tab.address
    tab.page.evaluate("release()")
    tab.settle("^#/metric")
    assert (held, tab.text("h1")) == ("#/series?q=ady07", "net.steady07.evaltime.pass")
    tab.back_to(held)
    assert tab.page.locator("#search").input_value() == "ady07"


def test_back_returns_to_the_place_in_a_list(tab):
    tab.open("series?board=rock")
    tab.page.locator(".more").click()
    tab.settle()
    last = tab.link("net.steady49.evaltime.pass")
    last.scroll_into_view_if_needed()
    place = last.bounding_box()
    tab.follow(last)
    tab.back_to("#/series?board=rock")
    assert last.bounding_box() == place
    expect(last).to_be_focused()


def test_two_tags_dates_or_commits_are_compared_with_noise_marked(tab, site):
    tab.open("compare?board=rock")
    tab.page.get_by_label("From").fill("v1")
    tab.page.get_by_label("To", exact=True).fill("v2")
    tab.press("Compare")
    assert tab.address == "#/compare?board=rock&base=v1&head=v2"
    old, new = site.commits[25], site.commits[69]
    assert tab.text(".runs") == (
        f"rock 2026-11-28 · {old[:8]} → 2026-12-20 · {new[:8]} (1 commit earlier)"
    )
    assert tab.texts("tbody tr")[1:4] == [
        f"{WIDER} other workload 10.0 ms 30.0 ms 200.0% slower 3.00× ±4.0%",
        f"{FORMULA} outlier 1.30 s 1.00 s 23.1% faster 1.30× ±4.0%",
        f"{RATE} 10.0 tok/s 8.00 tok/s 20.0% slower 1.25× ±4.0%",
    ]
    rows = tab.download(".table")
    assert [each["verdict"] for each in rows[:9]] == [
        *("slower", "slower", "faster"),
        *["slower"] * 5,
        "noise",
    ]
    assert (rows[2]["metric"], rows[3]["base"], rows[3]["head_commit"]) == (
        f"'{FORMULA}",
        "10",
        new,
    )
    for base, head in (("2026-11-28", "2026-12-20"), (old[:7], new)):
        tab.open(f"compare?board=rock&base={base}&head={head}")
        assert tab.download(".table") == rows
    tab.open("compare?base=2026-12-19&head=2026-12-21&q=small.evaltime&board=pi")
    assert re.fullmatch(rf"{NET} 6.. ms (59.|60.) ms [+−]0\.\d% noise .*", tab.text("tbody tr"))


def test_two_boards_are_compared_but_not_an_emulated_time(tab):
    tab.open("compare?board=rock&other=pi")
    assert tab.texts("thead th")[1:4] == ["rock", "pi", "pi is"]
    first, second = tab.texts("tbody tr")[:2]
    assert re.match(rf"{NET} 12.0 ms ... ms ×(49|50)\.\d slower", first)
    assert second.endswith("none on one side only")
    tab.open("compare?board=pi&other=pi+(emulated)")
    assert tab.text("tbody tr").endswith("emulated time")


def test_a_charts_values_can_be_downloaded_and_a_rows_figures_selected(tab, site):
    tab.open(f"metric?name={RATE}&from=2026-12-15&to=2026-12-16")
    rows = tab.download(".card:has(#history)")
    assert [(each["date"], each["value"], each["commit"]) for each in rows] == [
        ("2026-12-16", "8", site.bad),
        ("2026-12-15", "10", site.good),
    ]
    tab.press("Values")
    assert tab.texts(".values td:nth-child(3)") == ["8", "10"]
    tab.open("series?q=llama")
    tab.page.locator(".row .change").click(click_count=3)
    assert tab.page.evaluate("String(getSelection())").split() == ["8.00", "tok/s"]


def test_a_count_is_shown_by_class_and_never_as_a_speed(tab):
    tab.open(f"metric?name={COUNT}")
    assert "Counted under an emulator" in tab.text()
    assert not re.search("slower|Emulated: these times", tab.text())
    assert [each[-1] for each in tab.traces("class", "y")] == [30, 10, 40.79, 78]
    assert "vector arithmetic 40.00 M 40.79 M" in tab.texts(".cause tr")
    assert f"--emulate --metric {COUNT}" in tab.texts(".command")[0]


def test_latencies_budgets_sustained_runs_and_energy_have_their_pictures(tab):
    tab.open(f"metric?name={PACED}")
    assert [set(each) for each in tab.traces("budget", "y")] == [{5}]
    assert tab.text(".readout .tag") == "over budget: < 5 ms"
    now, before = tab.traces("latencies", "x")
    assert max(before) < 2.6 < 7 < max(now)
    bins = tab.download(".card:has(#latencies)")
    assert [(each["date"], each["evaluations"]) for each in bins if each["evaluations"] != "0"] == [
        *(("2026-12-25", each) for each in ("700", "280", "20")),
        *(("2026-12-15", each) for each in ("700", "300")),
    ]
    tab.open(f"metric?name={PACED}&day=2026-12-15")
    assert tab.text(".readout .tag") == "within budget: < 5 ms"
    assert len(tab.traces("latencies", "x")) == 1
    tab.follow(tab.link("energy"))
    assert tab.text("h1") == ENERGY
    assert [each[-1] for each in tab.traces("energy", "y")] == pytest.approx([4, 6])  # mJ
    assert f"at 5.00 W, against 2.00 W when idle. Sensor: {MARKUP}." in tab.text()
    for name in (SUSTAINED, AVERAGE):
        tab.open(f"metric?name={name}")
        assert tab.traces("sustained", "y") == [[10, 12, 15], [50, None, 85]]
        assert "15.0 ms at the end; 12.0 ms on average. Throttling began after 300 s." in tab.text()


def test_engines_are_beside_each_other_now_and_over_time(tab):
    tab.open("engines")
    assert sorted(tab.traces("engine", "y")) == [[50, 50, 50, None], [70, 80, 90, None]]
    assert "WRONG" in tab.text("tr:has-text('liar')")
    names = tab.page.locator(".card:has(table) .ytick").all_text_contents()
    assert sorted(map(str.strip, names)) == [MARKUP, "ours"]
    tab.page.get_by_label("Reading").select_option(NET)
    tab.settle("reading=")
    assert len(tab.traces("engine", "y")) == 3
    tab.open(ON_ROCK)
    assert [each[0] for each in tab.traces("beside", "y")] == [5]
    tab.press("beside cuda")
    assert "beside=cuda&beside=onnxruntime" in tab.address
    assert len({each["dash"] for each in tab.traces("beside", "line")}) == 2


def test_the_latest_roofline_and_thread_scaling(tab):
    tab.open("hardware?board=rock")
    assert tab.traces("products", "x") == [[10], [10]]
    assert tab.texts("td[data-heading='of peak']") == ["50%", "50%"]
    tab.open("hardware?board=z0")
    assert tab.page.locator(".ytick").count() >= 2
    tab.open("hardware?board=pi+(emulated)")
    assert "not the board's speed" in tab.text()
    assert tab.texts(".chart") == []
    tab.open("threads")
    assert tab.text("td:last-child").endswith("3.20×, 80% efficient")
    assert tab.download(".table")[0]["threads_4"] == "0.3125"


def test_a_phone_shows_the_chart_first_scrolls_over_it_and_cuts_off_nothing(browser, site):
    phone = Tab(browser, site.address, PHONE)
    page = phone.page
    loaded = [each.split("?")[0].rpartition("/")[2] for each in phone.requests if ".js" in each]
    assert loaded == ["app.js", "front.js"]
    phone.open(f"metric?name={NET}")
    box = page.locator("#history").bounding_box()
    assert box["y"] + box["height"] < 700
    phone.open(ON_ROCK)
    page.touchscreen.tap(*middle_of_step(phone))
    phone.settle("day=2026-12-1")
    address, box = phone.address, page.locator("#history").bounding_box()
    # On a slow machine, a swipe may count as a long press, which does not scroll.
    assert any(phone.swipe_up(200, box["y"] + 150) for _ in range(20))
    assert phone.address == address
    rightmost = """() => Math.max(document.documentElement.scrollWidth,
      ...[...document.querySelectorAll("td")].map(cell => cell.getBoundingClientRect().right))"""
    for view in (
        *("", "board?board=rock", "events?date=2026-12-16", "series", "compare?base=v1"),
        *(ON_ROCK, "hardware?board=rock", "engines", f"metric?name={quote(MARKUP)}2"),
    ):
        phone.open(view)
        assert MARKUP in page.locator("main").text_content()
        assert page.locator("img").count() == 0
        assert page.evaluate(rightmost) == 360
    phone.check()
    page.close()


def test_an_empty_site_and_a_quiet_one_in_a_subfolder_of_a_server(browser, checkout, tmp_path):
    def build():
        options = SiteOptions(to=str(tmp_path / "pages/project"), offline=True)
        write_site(branch_of(checkout), options)

    build()
    with closing(Loopback(partial(Files, directory=tmp_path / "pages"))) as server:
        tab = Tab(browser, f"{server.url}/project")
        assert tab.text("h1") == "No runs yet"
        tab.open("compare")
        assert tab.text(".nothing") == "There is nothing to compare."
        tab.open("")
        for dirty, headline in ((True, "Nothing to judge yet"), (False, "Nothing is wrong")):
            record_nights(checkout, None, days=range(12), dirty=dirty)
            build()
            tab.page.reload()
            tab.settle()
            assert tab.text("h1") == headline
        assert tab.texts("nav a") == ["Overview", "Events", "Series", "Compare"]
        for view, text in (("events", "No lasting step"), ("threads", "No such run")):
            tab.open(view)
            assert text in tab.text()
        tab.check()
        tab.page.close()
