"""The service shows only what is on sale, whatever it was last told and however the ids were spelt."""

import numpy as np
import pytest

import purerec
from purerec.data.store import now
from purerec.recommender import with_items
from purerec.serve import history
from tests.catalogue_changes import RECALLED, ShopTruth
from tests.serve.running import ThreadServer, wait_until
from tests.shop import SIZES, make_clothes, product_of

ALL = {"k": 30}


@pytest.fixture(scope="module")
def server(clothes_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clothes")
    clothes_model.save(folder / "model")
    with ThreadServer(folder / "model", folder / "log") as server:
        yield server


def products(server, user="new", **body):
    return list(map(product_of, server.items(user, **ALL | body)))


def event(user, item, kind):
    return {"user_id": user, "item_id": item, "event": kind}


@pytest.mark.filterwarnings("ignore:Measuring lift")
@pytest.mark.parametrize("parents", [False, True])
def test_no_slate_holds_a_product_that_is_off_sale_after_any_exports_and_requests(tmp_path, parents):
    events, items = make_clothes(users=40, orders=160, lines=["elm", "dune"])
    rng, file, folder = np.random.default_rng(int(parents)), tmp_path / "items.csv", tmp_path / "model"
    shop = ShopTruth(items["sku"], parents, rng)
    shop.export().write_csv(file)
    purerec.fit(events, file).save(folder)
    with ThreadServer(folder, tmp_path / "log") as server:

        def refit(log):
            before, model = server.service.reloader.current.inputs, purerec.fit(events, file, log=log)
            model.save(folder)
            wait_until(lambda: server.service.reloader.current.inputs is not before)
            return model

        for step in rng.permutation(["export", "export with log", "same file with log", *["request"] * 25]):
            if step == "request":
                item_id, fields = shop.request()
                if fields is None:
                    server.client.delete(f"/v1/items/{item_id}").raise_for_status()
                else:
                    server.send("items", {"item_id": item_id, **fields})
            else:
                if step.startswith("export"):
                    shop.export().write_csv(file)
                model = refit(tmp_path / "log" if step.endswith("log") else None)
                assert set(model.recommend(k=12, where={"not": {"category": RECALLED}})["item_id"]) <= shop.on_sale()
            body = {"k": 12, "where": {"not": {"category": RECALLED}}}
            assert sorted(map(product_of, server.items("new", **body))) == sorted({*map(product_of, shop.on_sale())})
            for placement in server.service.reloader.current.model.placements:
                # The same request_id makes all but the first a retry.
                slate = server.items("u001", placement=placement, context=["elm-cap"], request_id="r", **body)
                assert set(slate) <= shop.on_sale()


def test_a_sell_out_or_a_deletion_in_any_spelling_needs_no_new_plan(server):
    reloader, before = server.service.reloader, products(server)
    with reloader._building:  # No plan can be made meanwhile.
        assert server.send("items", {"item_id": "ELM-COAT", "in_stock": False})["in_service"]
        server.send("items", *({"item_id": f"elm-cap-{size.lower()}", "in_stock": False} for size in SIZES))
        assert server.client.delete("/v1/items/Elm-Belt").json() == {"stored": 1, "in_service": True}
        assert set(before) - set(products(server)) == {"elm-coat", "elm-cap", "elm-belt"}
        assert "elm-cap" not in products(server, placement="similar", context=["dune-cap"])
    server.send(
        "items", *({"item_id": item_id, "in_stock": True} for item_id in ("elm-coat", "elm-cap-XS", "elm-belt"))
    )
    assert sorted(products(server)) == sorted(before) and "elm-cap-XS" in server.items("new", **ALL)


def test_a_restock_that_changes_nothing_keeps_the_plans(server):
    plans = server.service.reloader.current.usual
    for in_stock in (False, True):
        assert server.send("items", {"item_id": "dune-coat-M", "in_stock": in_stock})["in_service"]
    assert server.service.reloader.current.usual is plans


def test_a_product_that_moves_to_an_excluded_category_takes_its_sizes_along(server):
    server.send("items", {"item_id": "cedar-coat", "category": RECALLED})
    assert "cedar-coat" not in products(server, rules={"exclude_categories": [RECALLED]})
    (row,) = server.slate("new", where={"category": RECALLED}, **{"with": ["category"]})["items"]
    assert (product_of(row["item_id"]), row["category"]) == ("cedar-coat", RECALLED)


def test_a_purchase_bars_its_product_and_sets_the_size_and_the_next_page_has_other_products(server):
    server.send("events", event("buyer", "birch-coat-xs", "purchase"))
    first = server.items("buyer")
    assert all(item_id.endswith("-XS") for item_id in first)
    for exclude in (first, list(map(product_of, first))):
        assert not {"birch-coat", *map(product_of, first)} & {*products(server, "buyer", exclude=exclude)}


def test_a_return_is_not_forgotten_and_an_exchange_is_no_return(server):
    days_ago = {"time": "2025-01-01"}
    server.send("events", event("sender", "alder-coat-M", "return") | days_ago)
    server.send("events", *[event("sender", "alder-cap-M", "view")] * 250)
    assert "alder-coat" not in products(server, "sender")
    server.send("events", event("swapper", "alder-coat-M", "return") | days_ago)
    server.send("events", event("swapper", "alder-coat-L", "purchase") | {"time": "2025-01-02"})
    reader = server.service._drawer
    assert not history.unwanted(
        reader._reloader.current.model, server.service.live.store.recent_events("swapper", 9)[1], now()
    )


@pytest.mark.parametrize("change", [{"status": "discontinued"}, {"in_stock": False}])
def test_a_retry_gives_the_same_slate_until_an_item_of_it_has_gone(server, change):
    first = server.slate("u030", request_id=str(change))
    assert server.slate("u030", request_id=str(change)) == first
    gone = first["items"][0]["item_id"]
    server.send("items", {"item_id": gone, **change})
    assert gone not in server.items("u030", request_id=str(change))


def test_lists_are_filtered_by_entry_and_numbers_come_back_as_numbers(server):
    server.send(
        "items",
        {"item_id": "birch-cap", "ships_to": ["UK", "DE"], "rating": 4.5, "reviews": 12, "vegan": True},
        {"item_id": "birch-belt", "ships_to": "DE, FR", "rating": 4},
    )
    assert sorted(products(server, where={"ships_to": "de"})) == ["birch-belt", "birch-cap"]
    (row,) = server.slate("new", where={"ships_to": "UK"}, **{"with": ["rating", "reviews", "vegan", "size"]})["items"]
    assert (row["rating"], row["reviews"], row["vegan"], row["size"]) == (4.5, 12, True, row["item_id"].split("-")[2])


def test_live_columns_are_limited_and_a_refusal_stores_nothing(server):
    before = server.service.live.store.changes()
    items = [{"item_id": f"n{n}", **{f"spec_{n}_{at}": "x" for at in range(10)}} for n in range(21)]
    answer = server.post("items", items=items)
    assert answer.status_code == 422 and "at most 200" in answer.json()["detail"]
    assert server.service.live.store.changes() == before


@pytest.mark.filterwarnings("ignore:Measuring lift")
def test_an_item_that_only_events_name_is_not_shown_until_it_is_added(server):
    server.send("events", *(event(f"u{user:03}", "undefined", "purchase") for user in range(60)))
    events, items = make_clothes(users=40, orders=160)
    for table in (items, None):
        model = purerec.fit(events, table, log=server.log)
        assert "undefined" not in model.recommend("new", k=200)["item_id"]
    assert "undefined" in with_items(model, {"undefined": {"name": "Scarf"}}).recommend("new", k=200)["item_id"]
