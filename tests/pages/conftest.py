import os
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server import KEY, Server
from tests.service.conftest import shop_spec, shop_table

# Names that would run, link or break a quote if any page or chart took them for markup.
SEGMENT = "<script>window.hacked=1</script>層"
AGE = "年齢'\"><img src=x onerror=window.hacked=1>"
PURCHASE = "購入<b>"
AD = "<a href='//x'>広告</a>"
COUPON = "__proto__"


def odd_table():
    table = shop_table(400).with_columns(pl.col("group").replace({"ad": AD, "coupon": COUPON}))
    return table.rename({"segment": SEGMENT, "age": AGE, "purchase": PURCHASE})


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Two workers, so that a session made by one is used at the other."""
    with Server(tmp_path_factory.mktemp("site"), "--workers", "2") as running:
        yield running


@pytest.fixture(scope="session")
def model(site):
    """The address of a model with three arms and two outcomes."""
    roles = {"features": [SEGMENT, AGE], "outcomes": [PURCHASE, "spend"]}
    spec = shop_spec(site.upload(odd_table()), "店", learners=["linear_dml"], **roles)
    site.run("/jobs", **spec)
    return "/ui/models/店/1"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        assert not os.environ.get("CI_BROWSER"), "CI_BROWSER is set, but there is no chromium"
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, site):
    """Signed in as the admin. A script's error or a breach of the CSP fails the test."""
    context = browser.new_context(base_url=str(site.base_url))
    context.set_default_timeout(60_000)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("dialog", lambda dialog: dialog.accept())
    ours = (str(site.base_url), "file:")
    page.on("request", lambda asked: asked.url.startswith(ours) or faults.append(asked.url))
    sign_in(page, KEY)
    yield page
    context.close()
    assert [fault for fault in faults if "responded with a status of 4" not in fault] == []


def sign_in(page, key):
    page.goto("/sign-in")
    page.get_by_label("Your key").fill(key)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
