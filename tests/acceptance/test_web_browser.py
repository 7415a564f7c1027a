"""The web page in Chromium, from an empty folder through a running grid to an export."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

from acceptance.sites import COLUMN, DATASET, GPQ, LABEL, METHOD, NAME, serving, write_study
from acceptance.test_compose import end
from commands import invoke, shown, sql
from servers import find_binary

METHODS = [
    {"name": METHOD, "algorithm": "symbolic", "max_evaluations": 20_000},
    {"name": "endless", "algorithm": "gp-gomea", "max_seconds": 600},
]


def test_a_running_grid_is_followed_and_a_formula_picked(tmp_path):
    chromium, database = find_binary("chromium"), tmp_path / "gpq.db"
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=400_000)  # a cold cache, on a busy machine
    with serving(database) as site, sync_playwright() as playwright, ExitStack() as cleanup:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(), []
        own = f"http://127.0.0.1:{site.port}/", "data:"
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.on("request", lambda sent: sent.headers.get("referer") and faults.append(sent.headers))
        for event in "console", "pageerror", "dialog":
            page.on(event, faults.append)

        def check(*texts):
            assert all(text in page.inner_text("main") for text in texts)
            assert page.locator("img[onerror]").count() == 0 and not faults
            page.set_viewport_size({"width": 360, "height": 400})
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
            page.set_viewport_size({"width": 1200, "height": 400})

        page.goto(site.address)
        check("No experiments yet", "gpq submit")
        assert not list(tmp_path.iterdir())

        submit = [GPQ, "submit", write_study(tmp_path, METHODS, 1), "--workers=2", "--db", database]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        cleanup.callback(end, subprocess.Popen(submit, **quiet))
        expect(page.locator(".counts")).to_contain_text("2 done 1 running")
        check(NAME, "Workers: 1", "Time left")
        page.get_by_role("link", name=NAME, exact=True).click()
        expect(page.locator(".searches tbody")).to_contain_text("endless")
        check(NAME, DATASET, METHOD, "Best formula so far")
        assert "Best formula of each size, after" in site.get("/run/2")

        # An update leaves the focus, the scroll position and a selection as they are.
        page.get_by_role("link", name="1", exact=True).focus()
        page.evaluate(
            "scrollTo(0, 90); getSelection().selectAllChildren(document.querySelector('h1'))"
        )
        invoke(["cancel", NAME, f"--db={database}"])
        expect(page.locator("#runs tbody")).to_contain_text("cancelled")
        assert page.evaluate("[scrollY, getSelection().toString()]") == [90, NAME]
        with page.expect_navigation():
            page.keyboard.press("Enter")
        check("Run 1", "the run's choice", "one split of a validation", "training R²", COLUMN)
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") > 2

        front = shown(database, 1)["front"]
        with page.expect_navigation():
            page.locator("#point-1 circle.train").click()
        page.keyboard.press("Tab")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        size, train, test = (front[1][key] for key in ("size", "train_r2", "test_r2"))
        check(f"Size {size}: training R² {train:z.3f}, test R² {test:z.3f}", "no report validates")
        with page.expect_download() as download:
            page.get_by_role("link", name="Python").click()
        options = [f"--size={size}", f"--db={database}"]
        assert download.value.suggested_filename == f"run-1-size-{size}.py"
        exported = invoke(["show", "1", "--format=python", *options]).stdout
        assert Path(download.value.path()).read_text() == exported

        calculator = page.frame_locator("iframe")
        for field in calculator.locator("input").all():
            field.fill("2")
        (tmp_path / "new.csv").write_text(f'"{COLUMN.replace(chr(34), 2 * chr(34))}",b\n2,2\n')
        predicted = invoke(["predict", "1", str(tmp_path / "new.csv"), *options]).stdout
        value = calculator.locator("output[name=prediction]").get_attribute("data-value")
        assert abs(float(value) - float(predicted.split()[1].split(",")[0])) < 1e-9

        page.get_by_role("link", name=NAME).click()
        page.get_by_label("Dataset").select_option("Classes")
        page.get_by_label("Method").select_option(METHOD)
        with page.expect_navigation():
            page.get_by_role("button", name="Filter").click()
        with page.expect_navigation():
            page.locator("tbody a").click()
        check(repr(LABEL), "test AUC")

        resumed = re.match(r"Run (\d+)", invoke(["resume", "1", f"--db={database}"]).stdout)[1]
        stopped = "json_set(metrics, '$.stopped_early', json('true'))"
        sql(f"sqlite:///{database}", f"UPDATE runs SET metrics = {stopped} WHERE id = {resumed}")
        page.goto(site.address.replace("/?", "/experiment?"))  # the latest
        assert page.inner_text("tbody .status") == "stopped early"
        with page.expect_navigation():
            page.locator("tbody a").click()
        check(f"Run {resumed} stopped early", "It resumes run 1.")
