"""Pages and sorted listings over HTTP."""

import pytest

import purerec
from purerec.data import read_log
from tests.serve.running import ThreadServer, wait_until

RULES = """
max_shows = { times = 2, days = 1 }
[block.odd]
title = "Odd ones"
k = 3
allow_categories = ["c5-1", "c6-1"]
"""
LISTED = [f"p0{item}" for item in range(22, 82) if item % 10 > 1]


@pytest.fixture(scope="module")
def folder(visits, tmp_path_factory):
    visits.save((folder := tmp_path_factory.mktemp("pages")) / "model")
    (folder / "rules.toml").write_text(RULES)
    (folder / "arms.toml").write_text('name = "x"\n[arms.usual]\nshare = 0.5\n[arms.holdout]\nshare = 0.5')
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with ThreadServer(folder / "model", folder / "log", rules=folder / "rules.toml") as server:
        yield server


def shown(page):
    return [item["item_id"] for block in page["blocks"].values() for item in block["items"]]


def test_a_page_has_its_blocks_and_the_log_says_what_each_was_drawn_after(server):
    asked = {"blocks": ["similar", "bought-together", "odd"], "context": ["p013"], "with": ["category"]}
    page = server.slate("a", "page", **asked)
    assert list(page["blocks"]) == asked["blocks"] and len(set(shown(page))) == len(shown(page)) > 10
    odd = page["blocks"]["odd"]
    assert (odd["title"], [item["category"][-1] for item in odd["items"]]) == ("Odd ones", ["1"] * 3)
    logged = read_log(server.log, ["item"]).rows.filter(page_id=page["page_id"])
    expected = [(block["slate_id"], name, at + 1) for at, (name, block) in enumerate(page["blocks"].items())]
    assert logged.select("slate_id", "block", "page_position").unique(maintain_order=True).rows() == expected
    assert server.post("feedback", slate_id=odd["slate_id"], item_id=odd["items"][0]["item_id"]).status_code == 200


def test_a_page_is_one_unit_for_retries_and_for_max_shows(server):
    asked = {"blocks": ["odd", "best-sellers"], "k": 2}
    first, *retries = (server.slate("b", "page", request_id="r", **asked) for _ in range(3))
    assert retries == [first] * 2 and len([line for line in server.logged() if line["user_id"] == "b"]) == 2
    items = shown(first) + [item for _ in range(3) for item in shown(server.slate("b", "page", **asked))]
    assert max(map(items.count, items)) == 2


def test_a_retry_never_gives_back_what_has_sold_out(server):
    asked = {"blocks": ["odd", "for-you"], "request_id": "r"}
    gone = shown(server.slate("c", "page", **asked))[-1]
    server.send("items", {"item_id": gone, "in_stock": False})
    assert gone not in shown(server.slate("c", "page", **asked))
    server.send("items", {"item_id": gone, "in_stock": True})


def test_a_page_is_continued_without_repeats(server):
    first = server.slate("d", "page", blocks=["odd", "for-you"])
    second = server.slate("d", "page", blocks=["for-you"], page_id=first["page_id"])
    wait_until(lambda: not server.service.live.unsaved("d"))
    third = server.slate("d", "page", blocks=["for-you"], page_id=second["page_id"])
    assert len({*shown(first), *shown(second), *shown(third)}) == 33
    assert [line["page_position"] for line in server.logged() if line["user_id"] == "d"] == [1, 2, 3, 4]
    assert server.post("page", user_id="other", blocks=["for-you"], page_id=first["page_id"]).status_code == 422


def test_a_visits_views_fill_next_and_recently_viewed(server):
    server.send("events", *({"user_id": "e", "item_id": item, "event": "view"} for item in ("p072", "p034", "p032")))
    blocks = server.slate("e", "page", blocks=["next", "recently-viewed"], k=3)["blocks"]
    assert [item["item_id"] for item in blocks["recently-viewed"]["items"]] == ["p032", "p034", "p072"]
    assert {item["item_id"][:3] for item in blocks["next"]["items"]} == {"p03"}


def test_a_block_that_the_model_cannot_fill_leaves_the_rest_of_the_page(model_path, tmp_path):
    with ThreadServer(model_path, tmp_path) as server:
        blocks = server.slate("u001", "page", blocks=["next", "for-you"])["blocks"]
        assert server.slate("u001", "page", blocks=["next"])["blocks"]["next"] == blocks["next"]
    assert (blocks["next"]["items"], len(blocks["for-you"]["items"])) == ([], 10) and blocks["next"]["unavailable"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("page", {"blocks": ["simlar"]}, "Did you mean 'similar'"),
        ("page", {"blocks": []}, "at least 1"),
        ("page", {"blocks": [f"b{number}" for number in range(13)]}, "at most 12"),
        ("page", {"blocks": ["odd", "odd"]}, "listed twice"),
        ("page", {"blocks": ["odd"], "k": 5000}, "at most"),
        ("sort", {"items": []}, "at least 1"),
        ("sort", {"items": list(range(10_001))}, "at most 10000"),
        ("sort", {"items": ["p001"], "limit": 1001}, "limit"),
        ("sort", {}, "either the items"),
        ("sort", {"where": {"colour": "red"}}, "no column 'colour'"),
    ],
)
def test_a_bad_request_gets_a_clear_refusal(server, route, body, message):
    answer = server.post(route, user_id="a", **body)
    assert answer.status_code == 422 and message in answer.json()["detail"]


def test_a_listings_pages_neither_repeat_nor_skip_as_the_visit_goes_on(server):
    def page(offset):
        return server.slate("f", "sort", items=["x", *LISTED], offset=offset, limit=20, **{"with": ["category"]})

    first = page(0)
    order = [item["item_id"] for item in first["items"]]
    gone = next(item for item in LISTED if item not in order)
    server.send("events", *({"user_id": "f", "item_id": item, "event": "view"} for item in ("p073", "p075")))
    server.send("items", {"item_id": gone, "in_stock": False})
    wait_until(lambda: not server.service.live.unsaved("f"))
    order += [item["item_id"] for offset in (20, 40) for item in page(offset)["items"]]
    assert (first["total"], order[0], order[-1], sorted(order[1:])) == (49, "x", gone, LISTED)
    assert page(0) == first and first["items"][0]["category"] is None is not first["items"][1]["category"]
    (logged,) = (line for line in server.logged() if line["user_id"] == "f")
    chances = [(item["slot"], item["item_id"], item["propensity"]) for item in logged["items"]]
    assert chances == [(item["slot"], item["item_id"], item["propensity"]) for item in first["items"][1:]]
    assert (logged["block"], logged["slate_id"]) == ("listing", first["slate_id"])
    # Another listing is drawn afresh, and follows the visit.
    assert server.items("f", route="sort", items=LISTED)[0][:3] == "p07"
    server.send("items", {"item_id": gone, "in_stock": True})


def test_a_listing_does_not_count_for_max_shows(server):
    for category in ("c5-1", ["c5-1"], ["c5-1", "c6-1"], ["c6-1", "c5-1", "c7-1"]):
        assert "p053" in server.items("g", route="sort", where={"category": category})
    assert len(shown(server.slate("g", "page", blocks=["odd"], k=8))) == 8


def test_a_holdout_gets_the_shops_own_order_and_no_blocks(folder):
    with ThreadServer(folder / "model", folder / "log-2", arms=folder / "arms.toml") as server:
        answers = [server.slate(f"u{user}", "sort", items=LISTED, limit=100) for user in range(8)]
        pages = [server.slate(f"u{user}", "page", blocks=["for-you", "best-sellers"]) for user in range(8)]
    assert {answer["holdout"] for answer in answers} == {True, False}
    for answer, page in zip(answers, pages, strict=True):
        assert ([item["item_id"] for item in answer["items"]] == LISTED) == answer["holdout"] == (not shown(page))


def test_estimate_judges_only_first_blocks_and_under_their_own_rules(folder):
    with ThreadServer(folder / "model", folder / "log-3", rules=folder / "rules.toml") as server:
        for user in range(30):
            first = server.slate(f"u{user}", "page", blocks=["odd", "for-you"])["blocks"]["odd"]
            server.post("feedback", slate_id=first["slate_id"], item_id=first["items"][0]["item_id"])
            server.slate(f"u{user}", "sort", items=LISTED)
    rules = {"block": {"odd": {"allow_categories": ["c5-1", "c6-1"]}}}
    result = purerec.estimate(folder / "log-3", folder / "model", rules=rules)
    assert result.ips.value == pytest.approx(result.logged.value) and result.logged.value > 0
    assert "all but the first block of each page are left out" in " ".join(result.notes)


def test_compare_reports_by_block(folder):
    with ThreadServer(folder / "model", folder / "log-4", arms=folder / "arms.toml") as server:
        pages = {f"u{user}": server.slate(f"u{user}", "page", blocks=["for-you", "best-sellers"]) for user in range(20)}
        slates = {user: page["blocks"]["best-sellers"] for user, page in pages.items() if shown(page)}
        for number, (user, slate) in enumerate(slates.items()):
            item = slate["items"][0]["item_id"]
            server.post("feedback", slate_id=slate["slate_id"], item_id=item).raise_for_status()
            if number < 3:
                server.send("events", {"user_id": user, "item_id": item, "event": "purchase", "price": 2.5})
    result, count = purerec.compare(folder / "log-4"), len(slates)
    assert [tuple(block.values()) for block in result.to_dict()["blocks"]] == [
        ("best-sellers", count, count, 3, 7.5),
        ("for-you", count, 0, 0, 0),
    ]
    purerec.write_report(result, folder / "report.html")
    assert all("credited revenue" in text for text in (str(result), (folder / "report.html").read_text()))
