"""Reports, opened in a real browser with no network."""

import base64
import os
import shutil
from pathlib import Path

import pytest
from planted import EASY_TASK, TINY, column, random_network

import interp
from interp.charts import routes
from interp.charts.style import colour
from interp.reports import inputs
from interp.reports.data import ReportData
from interp.reports.page import Chapter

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


@pytest.fixture
def opened():
    program = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    if not program:
        assert not os.environ.get("CI"), "CI must install Chromium"
        pytest.skip("there is no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET.split())
        page = browser.new_context(offline=True).new_page()
        page.on(
            "console", lambda message: message.type == "error" and problems.append(message.text)
        )
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or problems.append(request.url)
            ),
        )

        def open_file(path):
            page.goto(Path(path).resolve().as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            return page

        yield open_file
        browser.close()
    assert problems == []


def drawn(page):
    page.wait_for_function(
        "[...document.querySelectorAll('.interp-drawing canvas')].some(c => c.clientWidth > 300)"
    )
    return page.evaluate("document.querySelector('.interp-drawing > div').id")


@pytest.fixture(scope="module")
def story(run42, tmp_path_factory):
    return interp.report(
        f"{run42.path}@0,256,2000", out=tmp_path_factory.mktemp("story") / "r.html"
    )


@pytest.mark.slow
def test_run42s_report_tells_its_story_and_its_explorer_shows_the_rows(run42, story, opened):
    page = opened(story.path)
    assert "parity of the largest element" in page.inner_text(".task")
    assert "adversarial: the shortcut is wrong\t10 7 5 6 7 =\t1\t0" in page.inner_text(".examples")
    summary = page.inner_text(".summary")
    for words in (
        "saturated at step 96",
        "arrived at step 992",
        "shortcut is carried by head 0.0",
        "heads 0.0, 0.1 and 1.0",
    ):
        assert words in summary
    titles = page.locator("h2").all_inner_texts()
    assert titles[0] == "Explore" and "Grokking" not in page.inner_text("main")
    assert {"Heads", "Fingerprints", "Circuits", "Gradient conflict"} <= set(titles)
    with page.expect_download() as saving:
        page.locator("a.picture").first.click()
    assert "accuracy" in saving.value.path().read_text()

    def nodes():
        return page.eval_on_selector_all(".node rect", "all => all.map(n => n.outerHTML)")

    places, before = nodes(), drawn(page)
    page.locator("input[type=range]").focus()
    for step, kind in ((2000, "rule"), (256, "shortcut")):
        assert page.inner_text("output") == f"step {step:,}" and nodes() == places
        header, *lines = (line.split("\t") for line in page.inner_text(".heads").splitlines())
        shown = {title: list(cells) for title, *cells in zip(header, *lines, strict=True)}
        effects = column(interp.patch(run42, step=step, pairs=kind), "effect", direction="noise")
        assert shown[f"{kind}: noise"] == [f"{effect:.2f}" for effect in effects]
        assert shown["verdict"] == column(interp.heads(run42, step=step), "verdict")
        paths = interp.path_patch(run42, step=step, pairs=run42.pairs(kind)[:128], receiver="all")
        strong = {
            f"{r['sender']} → {r['receiver']}" for r in paths.rows if abs(r["effect"]) >= 0.05
        }
        hints = page.locator(".edge title").all_text_contents()
        assert strong and {hint.partition(",")[0] for hint in hints} == strong
        page.keyboard.press("ArrowLeft")
    assert drawn(page) != before and not page.locator(".edge").count()

    page.locator(".heads button", has_text="1.0").press("Enter")
    assert "#step=0&head=1.0" in page.url and "QK fingerprint" in page.inner_text(".history")
    page.goto(page.url.partition("#")[0] + "#step=250&head=0.1&input=1")
    page.wait_for_function("document.querySelector('output').textContent == 'step 256'")
    assert page.inner_text("span.chosen") == "0.1"
    assert page.inner_text(".said") == "The model says 0; the answer is 1."
    (rho,) = column(
        interp.fingerprint(run42, step=256), "rho", layer=0, head=1, circuit="qk", feature="value"
    )
    assert f"step 256\nvalue: {rho:.2f}" in "".join(
        page.locator(".history title").all_text_contents()
    )
    page.emulate_media(media="print")
    assert not page.is_visible(".explorer") and page.locator("figure img").first.is_visible()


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
    page = opened(interp.report(families[family]).path)
    assert heading in page.locator("h2").all_inner_texts()
    if family != "mlp":
        page.locator("input[type=range]").fill("0")
        assert drawn(page) and page.inner_text("output") == "step 0"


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
def test_a_studys_report_keeps_labels_as_text(opened):
    Path("easy.py").write_text(EASY_TASK)
    Path("s.toml").write_text(STUDY)
    study = interp.run_study("s.toml", TINY | {"train.keep": 3}, workers=1)
    page = opened(interp.report(study).path)
    assert page.title() == "s" and HOSTILE in page.inner_text(".summary")
    assert {"Rates", "Every seed", "Circuit evolution"} <= set(page.locator("h2").all_inner_texts())
    page.locator(".cell summary").first.click()
    assert f"s/arm={HOSTILE},seed=1" in page.inner_text(".cell[open]")
    assert interp.load(study[0].path).title == study[0].title == f"s/arm={HOSTILE},seed=0"
    interp.summarise(study).to_csv("table.csv")
    assert "\n'=1+1," in Path("table.csv").read_text()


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


def test_an_own_task_is_described_and_all_its_answers_are_shown():
    class Sorted(interp.SequenceTask):
        """Sort the numbers.

        This is too much detail.
        """

        def label(self, x):
            return sorted(x)

    run = interp.train("own", Sorted, TINY, steps=0)
    report = ReportData(run, run.steps, 6, Chapter("", ""))
    inputs.task(report)
    assert report.chapter.task == "Sort the numbers."
    (frame,) = inputs.attention_on_inputs(report, ["0.0"])[0]["frames"]
    batch = run.data(run.goal)[:1]
    said = run.network()(batch.inputs, batch.positions).argmax(-1)
    for key, tokens in (("said", said), ("answer", batch.targets)):
        assert frame[key] == ", ".join(map(str, tokens[0].tolist())) and tokens.numel() > 1


def test_edges_go_round_other_nodes_and_one_another():
    places = routes.places_of([["embed"], ["0.0", "0.1"], ["mlp0"], ["1.0", "1.1"], ["logits"]])
    edges = [("embed", "logits"), ("0.0", "1.1"), ("0.0", "1.1"), ("embed", "0.0")]
    bends = routes.bends(places, edges, 0.07)
    assert bends[1] != bends[2] and bends[3] == 0
    for ends, bend in zip(edges, bends, strict=True):
        x, y = routes.curve(*map(places.get, ends), bend)
        others = (place for name, place in places.items() if name not in ends)
        assert all(abs(x[y == level] - across).min(initial=1) >= 0.07 for across, level in others)


def test_a_long_series_is_thinned_around_its_turning_points(run42):
    report = ReportData(run42, run42.steps, 6, Chapter("", ""))
    assert len(report.steps) == 6 and {0, 256, 1056, 2000} <= set(report.steps)


@pytest.mark.slow
def test_a_long_series_stays_under_15_megabytes():
    settings = {"train.save_every": 2, "train.eval_every": 2, "train.eval_examples": 64}
    settings |= {"task.held_out": 64, "train.weight_decay": 0.4}
    run = interp.train("long", "max-parity", settings, steps=1000)
    assert len(run.steps) == 501
    assert interp.report(run).path.stat().st_size < 15e6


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


def test_figures_are_labelled_and_each_head_has_one_colour(run42):
    figure = interp.patch(run42, step=[1056, 2000], layer=1).plot()
    assert all(ax.get_xlabel() and ax.get_ylabel() for ax in figure.axes)
    assert [line.get_color() for line in figure.axes[0].lines] == [
        colour("1.0", 7),
        colour("1.1", 7),
    ]
    assert len({colour(f"{layer}.{head}", 0) for layer in range(3) for head in range(4)}) == 12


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
    assert "From step 4 to step 12, an intervention held: weight decay 2." in summary
    assert "From step 16 on, an intervention held: freeze E." in summary
    assert page.locator(".curves span.window").all_inner_texts() == ["weight decay 2", "freeze E"]
    widths = [one.bounding_box()["width"] for one in page.locator(".curves rect.window").all()]
    assert max(widths) == pytest.approx(2 * min(widths), rel=0.02)
    assert "Shading marks the steps" in page.inner_text("main")
