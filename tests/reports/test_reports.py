"""Reports, opened in a real browser with no network."""

import base64
import os
import shutil
from pathlib import Path

import pytest
from planted import EASY_TASK, TINY, column, random_network

import interp

HOSTILE = "</script><script>document.title='broken'</script>"
STUDY = f"""
seeds = 2
task.name = "easy.py:Easy"
train.lr = 0.01
[arms."{HOSTILE}"]
train.steps = 60
[arms."=1+1"]
train.steps = 1
"""
QUIET = "--no-sandbox --disable-gpu --disable-quic --no-first-run "
QUIET += "--disable-background-networking --disable-component-update --disable-sync"


PHONE = 390
PAPER = 718
"""The width of an A4 page within its margins, in pixels."""


@pytest.fixture(scope="module")
def browser():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program:
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("there is no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (started := playwright.chromium.launch(executable_path=program, args=QUIET.split()))
        started.close()


@pytest.fixture
def opened(browser):
    problems = []
    context = browser.new_context(offline=True)

    def note_request(request):
        if not request.url.startswith(("file:", "data:")):
            problems.append(request.url)

    def open_file(path, address="", width=1280):
        page = context.new_page()
        page.on("console", lambda said: said.type == "error" and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", note_request)
        page.set_viewport_size({"width": width, "height": 720})
        page.goto(Path(path).resolve().as_uri() + address)
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield open_file
    context.close()
    assert problems == []


def go(page, address):
    """Change the address, and wait until the page has answered."""
    page.evaluate(
        """address => new Promise(done => {
            addEventListener('hashchange', () => done(), {once: true});
            location.hash = address;
        })""",
        address,
    )


def is_in_view(page, selector):
    """Whether all of an element is in the window, and none of it under the pinned timeline."""
    return page.eval_on_selector(
        selector,
        """one => {
            const box = one.getBoundingClientRect();
            const pinned = document.querySelector('.timeline')?.getBoundingClientRect().bottom ?? 0;
            return box.top >= pinned - 1 && box.bottom <= innerHeight + 1;
        }""",
    )


def cut_off(page):
    """List the text of the visible tables' cells that reach beyond the page or their frame."""
    return page.eval_on_selector_all(
        "td",
        """cells => cells.filter(cell => {
            const frame = (cell.closest('.scrolls') ?? document.body).getBoundingClientRect();
            const edge = Math.min(frame.right, innerWidth);
            return cell.checkVisibility() && cell.getBoundingClientRect().right > edge + 1;
        }).map(cell => cell.textContent)""",
    )


def heads_column(page, title):
    return page.locator(f'.heads td[data-title="{title}"]').all_inner_texts()


def drawn(page):
    page.wait_for_function(
        "[...document.querySelectorAll('.interp-drawing canvas')].some(c => c.clientWidth > 250)"
    )
    return page.evaluate("document.querySelector('.interp-drawing > div').id")


@pytest.fixture(scope="module")
def story(run42, tmp_path_factory):
    out = tmp_path_factory.mktemp("story") / "r.html"
    return interp.report(f"{run42.path}@256,896,1056,2000", out=out).path


@pytest.mark.slow
def test_run42s_report_tells_its_story_and_defines_its_terms(story, opened):
    page = opened(story)
    assert "parity of the largest element" in page.inner_text(".task")
    assert "adversarial: the shortcut is wrong\t10 7 5 6 7 =\t1\t0" in page.inner_text(".examples")
    summary = page.inner_text(".summary")
    for words in (
        "the shortcut by step 96",
        "rule at step 992",
        "shortcut is carried by head 0.0",
        "heads 0.0, 0.1 and 1.0",
    ):
        assert words in summary
    titles = page.locator("h2").all_inner_texts()
    assert titles[0] == "Explore" and "Head roles" not in titles
    assert {"Heads", "Fingerprints", "Circuits", "Gradient conflict"} <= set(titles)
    defined = set(page.locator("dt").all_inner_texts())
    assert {"gap", "pairs", "rule pairs", "residue-0", "ceiling", "denoise", "verdict"} <= defined
    text = page.inner_text("main")
    assert "1.0 is head 0 of layer 1" in text and "`" not in text and "Grokking" not in text
    assert "n/a" not in page.locator("td").all_inner_texts()
    with page.expect_download() as saving:
        page.locator("a.picture").first.click()
    saved = saving.value.path().read_text()
    assert all(words in saved for words in ("accuracy", "interp report --ckpt", "weights_digest"))


@pytest.mark.slow
def test_the_explorer_shows_the_commands_rows(run42, story, opened):
    page = opened(story, "#edges=0.05")
    before = drawn(page)
    for step, kind in ((2000, "rule"), (256, "shortcut")):
        page.locator(f"button[data-step='{step}']").click()
        assert page.inner_text(".timeline output") == f"step {step:,}"
        effects = column(interp.patch(run42, step=step, pairs=kind), "effect", direction="noise")
        assert heads_column(page, f"{kind} noise") == [f"{effect:.2f}" for effect in effects]
        verdicts = [cell.split()[0] for cell in heads_column(page, "verdict")]
        assert verdicts == column(interp.heads(run42, step=step), "verdict")
        paths = interp.path_patch(run42, step=step, pairs=run42.pairs(kind)[:128], receiver="all")
        strong = {
            f"{r['sender']} → {r['receiver']}" for r in paths.rows if abs(r["effect"]) >= 0.05
        }
        hints = page.locator(".edge title").all_text_contents()
        assert strong and {hint.partition(",")[0] for hint in hints} == strong
        assert "no gap at this step" in page.inner_text(".circuit .empty")
    assert drawn(page) != before

    page.locator(".heads button", has_text="0.1").press("Enter")
    assert page.inner_text(".said") == "The model answers 0. The right answer is 1."
    (rho,) = column(
        interp.fingerprint(run42, step=256), "rho", layer=0, head=1, circuit="qk", feature="value"
    )
    hints = "".join(page.locator(".history title").all_text_contents())
    assert f"step 256\nvalue: {rho:.2f}" in hints
    page.locator(".timeline input").press("ArrowRight")
    assert "#step=896&head=0.1" in page.url


@pytest.mark.slow
def test_the_circuit_has_arrows_a_threshold_and_a_highlight(story, opened):
    page = opened(story, "#step=896&head=0.1")

    def edges(selector=".edge"):
        return page.locator(f"{selector} title").all_text_contents()

    opening = edges()
    assert page.locator(".arrowhead").count() == len(opening) < 20
    assert edges(".edge.chosen") == [edge for edge in opening if "0.1" in edge.partition(",")[0]]
    page.locator(".threshold input").fill("0.05")
    assert len(edges()) > 27
    page.locator(".threshold input").fill("0.5")
    assert edges() and all(abs(float(edge.split()[-1])) >= 0.5 for edge in edges())
    blue = page.locator(".explorer .key span:has([stroke='#0072B2'])").all_inner_texts()
    assert blue and all(name.startswith("rule ") for name in blue)


@pytest.mark.slow
def test_the_address_keeps_the_view_and_says_what_it_cannot_show(story, opened):
    page = opened(story)
    page.locator("button[data-step='256']").click()
    page.locator(".heads button", has_text="1.1").click()
    page.locator("nav a", has_text="Fingerprints").click()
    assert "step=256&head=1.1" in page.url
    page.reload()
    assert page.inner_text(".timeline output") == "step 256"
    assert page.inner_text(".attention .chosen") == "1.1"
    assert -1 <= page.locator("h2", has_text="Fingerprints").bounding_box()["y"] < 100

    for address, step, notice in (
        ("step=last", "2,000", ""),
        ("step=1,056", "1,056", ""),
        ("step=generalisation", "1,056", ""),
        ("step=250", "256", "no checkpoint at step 250"),
        ("step=soon", "2,000", "“soon” is not a step"),
        ("step=896&head=7.7", "896", "no head “7.7”"),
    ):
        go(page, address)
        assert page.inner_text(".timeline output") == f"step {step}"
        said = page.locator(".notice")
        assert notice in said.inner_text() and bool(notice) == bool(said.inner_text())
        assert not notice or -1 <= said.bounding_box()["y"] < 100


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, PHONE])
def test_the_figures_the_attention_and_the_focus_stay_in_view(story, opened, width):
    page = opened(story, "#step=896", width)
    drawn(page)
    assert len(heads_column(page, "shortcut noise")) == 4 and cut_off(page) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.locator(".heads button", has_text="1.1").click()
    assert is_in_view(page, ".interp-drawing") and is_in_view(page, ".scale")

    # With the table just under the timeline, the keyboard goes back up through its buttons.
    page.locator(".heads button").last.focus()
    page.evaluate(
        """scrollBy(0, document.activeElement.getBoundingClientRect().top
            - document.querySelector('.timeline').offsetHeight)"""
    )
    for _ in range(4):
        page.keyboard.press("Shift+Tab")
        assert is_in_view(page, ":focus")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A study of two arms, of which only the first learns, and the path of its report."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("study"))
        patch.delenv("INTERP_ROOT", raising=False)
        patch.setenv("INTERP_DEVICE", "cpu")
        Path("easy.py").write_text(EASY_TASK)
        Path("s.toml").write_text(STUDY)
        trained = interp.run_study("s.toml", TINY | {"train.keep": 3}, workers=1, root=Path.cwd())
        return trained, interp.report(trained).path.resolve()


@pytest.mark.slow
def test_print_keeps_every_column_and_every_closed_section(story, study, opened):
    for path in (story, study[1]):
        page = opened(path, width=PAPER)
        closed = page.locator("details:not([open])").count()
        page.evaluate(
            """addEventListener('beforeprint', () =>
                window.closedInPrint = document.querySelectorAll('details:not([open])').length)"""
        )
        page.pdf(page_ranges="1")
        assert page.evaluate("closedInPrint") == 0
        assert page.locator("details:not([open])").count() == closed > 0
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.is_visible(".settings td") and page.locator("figure img").first.is_visible()
        assert cut_off(page) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "heading"),
    [
        ("group", "Irreps"),
        ("boolean", "Sharpness and bounds"),
        ("chain", "Fourier spectrum"),
        ("mlp", "Subclasses"),
        ("vectors", "Subclasses"),
    ],
)
def test_each_familys_report(families, opened, family, heading):
    page = opened(interp.report(f"{families[family].path}@0,last").path)
    assert heading in page.locator("h2").all_inner_texts()
    if family != "mlp":
        page.locator(".timeline input").fill("0")
        assert drawn(page) and page.inner_text(".timeline output") == "step 0"


@pytest.mark.slow
def test_several_runs_and_a_donor(families, opened):
    donor = families["group"]
    settings = {key: donor.config[key] for key in ("task", "model", "train")} | {
        "start": {"donor": str(donor.path), "components": "E,B"}
    }
    page = opened(interp.report(donor, interp.train("<b>$x^$&amp;", None, settings)).path)
    assert page.locator("h1").all_inner_texts() == ["Side by side", "group", "<b>$x^$&amp;"]
    assert "4 of 4 heads have the donor's" in page.inner_text("main")


@pytest.mark.slow
def test_a_studys_report_leads_with_its_answer_and_keeps_labels_as_text(study, opened):
    trained, path = study
    page = opened(path)
    answer = page.locator(".summary p").first.inner_text()
    assert page.title() == "s" and f"most often with arm={HOSTILE} (2 of 2 seeds)" in answer
    assert page.locator(".examples tr").count() == 4
    titles = page.locator("h2").all_inner_texts()
    assert {"Every seed", "Success rates", "Circuit evolution", "Caveats"} <= set(titles)
    assert page.locator(".map button").all_inner_texts() == ["2/2", "0/2"]
    text = page.inner_text("main")
    assert "`" not in text and "If the task has a shortcut" not in text
    assert "A setting that the study varies" not in text and "previous checkpoint" in text
    assert interp.load(trained[0].path).title == trained[0].title == f"s/arm={HOSTILE},seed=0"
    interp.summarise(trained).to_csv("table.csv")
    assert "\n'=1+1," in Path("table.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, PHONE])
def test_a_click_on_a_cell_or_a_seed_shows_that_seed(study, opened, width):
    trained, path = study
    page = opened(path, width=width)
    cell = page.locator(".cell").last
    assert sorted(cell.locator(".seed text").all_text_contents()) == ["seed 0", "seed 1"]
    for seed, target in (
        (0, page.locator(".map button").last),
        (1, cell.locator(".seed text", has_text="seed 1")),
        (0, cell.locator("td button").first),
    ):
        target.click()
        last = trained[2 + seed].history[-1]["test_accuracy"]
        assert page.inner_text(".shown h3") == f"Seed {seed} of arm==1+1"
        assert f"accuracy is {last:.1%}" in page.inner_text(".shown") and is_in_view(page, ".shown")
        assert page.url.endswith(f"#cell=1&seed={seed}")
    where = cell.locator("thead th").all_text_contents().index("last accuracy")
    assert cell.locator("tbody td").nth(where).text_content() == f"{last:.3f}"
    assert cut_off(page) == [] and page.evaluate("document.documentElement.scrollWidth") <= width
    go(page, "cell=0&seed=1")
    assert page.inner_text(".shown h3") == f"Seed 1 of arm={HOSTILE}"
    go(page, "cell=0&seed=9")
    assert "a seed that this report doesn't have" in page.inner_text(".notice")


def test_an_attention_view_is_offline_and_follows_the_model(run42, opened):
    view = interp.attention(run42, [3, 11, 4, 0, 7], labels=[HOSTILE])
    assert (
        view.frames[0]["tokens"] == [HOSTILE, "11", "4", "0", "7", "="]
        and view.frames[0]["maskUpperTri"]
    )
    view.save("view.html")
    page = opened("view.html")
    assert drawn(page) and page.title() == ""
    (frame,) = interp.attention(random_network(attention="bidirectional"), [1, 2, 3]).frames
    assert not frame["maskUpperTri"] and frame["attention"][0][0][2] > 0


@pytest.mark.slow
def test_a_grokked_runs_report_marks_its_phases_and_draws_its_circles(opened):
    task = {"task.group": "Z23", "task.fraction": 0.6, "model.d_model": 64, "model.d_mlp": 128}
    train = {"train.lr": 3e-3, "train.steps": 6000, "train.stop_at": "confirmation"}
    run = interp.train("clock", "group", task | train | {"train.keep": 5})
    assert run.events["memorisation"] < run.events["onset"]
    written = interp.report(run)
    assert any("key irrep" in sentence for sentence in written.summary)
    page = opened(written.path)

    def picture(caption):
        source = page.locator("figure", has_text=caption).locator("img").get_attribute("src")
        return base64.b64decode(source.partition(",")[2]).decode()

    assert all(phase in picture("On one time axis") for phase in ("circuit forms", "grokked"))
    key = max(interp.spectrum(run).where(site="embed", key=True), key=lambda r: r["share"])["irrep"]
    assert f"step {run.steps[-1]}, irrep {key}<" in picture("in the main plane")


@pytest.mark.slow
def test_the_explorer_draws_names_that_javascripts_objects_have(opened):
    class Named(interp.SequenceTask):
        def label(self, x):
            return x[0] % 2

        def corruptions(self, x, rng):
            return {"valueOf": ((x[0] + 1) % 12, *x[1:])}

        def token_features(self, token):
            return {"toString": token % 2, "__proto__": token}

    run = interp.train("named", Named, TINY | {"model.layers": 1, "train.keep": 2}, steps=1)
    keys = " ".join(opened(interp.report(run).path).locator(".history .key").all_inner_texts())
    assert all(name in keys for name in ("valueOf", "toString", "__proto__"))


@pytest.mark.slow
def test_an_interventions_window_is_named_and_shaded(opened):
    changes = [{"at": 4, "until": 12, "weight_decay": 2.0}, {"at": 16, "freeze": "E"}]
    run = interp.train(name="w", steps=20, settings=TINY | {"intervention": changes})
    page = opened(interp.report(f"{run.path}@0,last").path)
    summary = page.inner_text(".summary")
    assert "From step 4 to step 12, an intervention was active: weight decay 2." in summary
    assert "From step 16 on, an intervention was active: freeze E." in summary
    assert page.locator(".curves span.window").all_inner_texts() == ["weight decay 2", "freeze E"]
    widths = [one.bounding_box()["width"] for one in page.locator(".curves rect.window").all()]
    assert max(widths) == pytest.approx(2 * min(widths), rel=0.02)
    assert "Shading marks the steps" in page.inner_text("main")
