"""Pages for models and policies that lack the usual parts."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from tests.campaigns import campaign

AS_PAGE = {"Accept": "text/html"}
PRICES = "price=1&cost=0.5"


def text_of(site, address):
    response = site.get(address, headers=AS_PAGE, follow_redirects=True)
    assert response.status_code == 200, (address, response.text)
    assert not {"nan", "inf", "None%"} & set(response.text.replace("<", " ").split())
    return response.text


def train(site, name, table, **fields):
    usual = {"treatment": "arm", "control": "holdout", "outcomes": ["y"], "randomized": True}
    site.run("/jobs", model=name, dataset=site.upload(table), **usual | fields)
    return f"/ui/models/{name}/1"


def test_a_tiny_campaign_with_no_effect_claims_nothing(site):
    table = campaign(60, effect=0).with_columns(rare=pl.int_range(60).cast(pl.String) + "x")
    model = train(site, "tiny", table, features=["rare", "a"], learners=["zero"], rivals=["c"])
    report = text_of(site, f"{model}/download?{PRICES}")
    assert "No evidence that they do" in report
    assert "comes down to <b>treating no one</b>" in report
    assert "rival.c" in report
    assert "No segments stand out" in text_of(site, f"{model}/segments/leaves?max_depth=3")
    assert "Leave this user alone" in text_of(site, f"{model}/decision?{PRICES}")


@pytest.fixture(scope="module")
def mixed(site):
    """Effects follow a date, a yes/no column, and whether a number is missing."""
    rng, table = np.random.default_rng(0), campaign(3_000, effect=0, noise=0.1)
    day, mobile, unknown = rng.integers(0, 40, 3_000), *(rng.random((2, 3_000)) < 0.4)
    effect = 3.0 * (day < 20) * mobile + 3.0 * unknown * (day >= 20) - 0.5
    table = table.with_columns(
        joined=pl.Series([date(2026, 1, 1) + timedelta(int(n)) for n in day]),
        mobile=mobile,
        income=pl.Series(np.where(unknown, np.nan, table["a"])).fill_nan(None),
        y=(pl.col("arm") == "ad") * pl.Series(effect) + 0.1 * pl.col("c"),
    )
    features = ["joined", "mobile", "income"]
    return train(site, "mixed", table, features=features, learners=["constant"])


def test_the_rule_that_explains_a_decision_is_the_one_that_made_it(site, mixed):
    terms = {"model": "mixed", "values": {"y": 1}, "cost": 0.5}
    rules = site.run("/policies", name="tree", method="optimal_tree", **terms)["rules"]
    explained = set()
    for joined in ("2026-01-20", "2026-01-21", ""):
        for mobile, income in (("yes", "1"), ("no", "")):
            user = f"x.joined={joined}&x.mobile={mobile}&x.income={income}"
            page = text_of(site, f"/ui/policies/tree/1/decision?{user}").replace("&gt;", ">")
            (rule,) = (rule for rule in rules if f"<b>{rule['rule']}</b>" in page)
            assert rule["arm"] == site.ok("GET", f"/decide?policy=tree&{user}")["arm"]
            explained.add(rule["rule"])
    assert len(explained) == len(rules) == 4
    assert "(missing)" in text_of(site, f"{mixed}/curve?feature=income&outcome=y")
    assert "up to 2026-01-0" in text_of(site, f"{mixed}/curve?feature=joined&outcome=y")


def test_a_policy_with_no_tree_and_a_guide_have_their_pages(site, mixed):
    terms = {"model": "mixed", "values": {"y": 1}}
    site.run("/policies", name="cheap", cost=0, **terms)
    site.run("/policies", name="dear", cost=9, **terms)
    guide = {"method": "guide_ope", "policies": ["cheap", "dear"], "cost": 0.5}
    site.run("/policies", name="guide", **guide | terms)
    assert "judges each user on their own" in text_of(site, "/ui/policies/cheap")
    assert "Follow cheap@1" in text_of(site, "/ui/policies/guide")
    assert "Choose among policies" in text_of(site, "/ui/policies/guide/1/tuner")
    assert "hands the choice to" in text_of(site, "/ui/policies/guide/1/decision")


def test_a_failed_job_says_why(site, mixed):
    terms = {"model": "mixed", "values": {"y": 1}, "cost": 0, "guardrails": {"y": {"min": 99}}}
    job = site.finish(site.ok("POST", "/policies", json=terms | {"name": "never"}))
    page = text_of(site, f"/ui/jobs/{job['id']}")
    assert "The job failed" in page
    assert job["error"]["detail"].split()[-2] in page
