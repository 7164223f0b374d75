"""The forms' changes to a rules file, however the file was written."""

import tomllib
from datetime import date

import pytest

from purerec import InputError, Rules
from purerec.serve.console.pages.drafts import read_draft, with_rule, without_rule

FILES = [
    "",
    "# only a comment",
    'exclude_items = "p1"\nmax_per = { size = 1 }\n[[pin]]\nitem = "p2"\nslot = 3\n'
    "[placement.basket]\nmin_new_items = 1",
    'allow_items = ["p1"]\nallow_categories = ["A"]\npin = { item = "p2", slot = 3 }\n'
    "[max_per]\nsize = { items = 1 }\n",
    'pin = [{ item = "p2", slot = 3 }]\nmax_per = [{ column = "size", items = 1 }]\n'
    "placement.basket.min_new_items = 1\n",
    'placement = { basket = { min_new_items = 1 } }\n[exposure]\nwhere = { size = "L" }\nmax_share = 0.5\n',
]
ODD = 'a "b"\n[c]'
FORMS = [
    ("exclude", {"column": "category", "value": ODD}, {"exclude_categories": [ODD]}),
    ("exclude", {"column": "item_id", "value": "p9"}, {"exclude_items": ["p9"]}),
    (
        "pin",
        {"value": "p9", "slot": "1", "end": "2099-01-02"},
        {"pin": {"item": "p9", "slot": 1, "end": date(2099, 1, 2)}},
    ),
    ("boost", {"column": ODD, "value": "x", "factor": "0.5"}, {"boost": {"where": {ODD: "x"}, "factor": 0.5}}),
    ("cap", {"column": "brand", "items": "2"}, {"max_per": {"brand": 2}}),
    ("cap", {"column": "category", "items": "2"}, {"max_per_category": 2}),
    (
        "exposure",
        {"column": "b", "value": "x", "min_share": "35"},
        {"exposure": {"where": {"b": "x"}, "min_share": 0.35}},
    ),
    ("new", {"items": "3"}, {"min_new_items": 3}),
]


@pytest.mark.parametrize("text", FILES)
def test_a_form_adds_its_rule_and_any_rule_can_be_taken_out(text):
    for change, fields, meaning in FORMS:
        for placement in ("", "basket"):
            changed = with_rule(text, change, lambda name, fields=fields: fields.get(name, ""), placement)
            before, after = Rules.load(tomllib.loads(text)), Rules.load(tomllib.loads(changed))
            for where in ("home", "basket"):
                added = Rules.load(meaning if placement in ("", where) else None)
                expected, found = before.in_placement(where).narrowed(added), after.in_placement(where)
                assert sorted(found.names) == sorted(expected.names) and set(found.controls) == set(expected.controls)
                assert (found.exclude_items, set(found.exposure)) == (expected.exclude_items, set(expected.exposure))
            for label in (names := after.in_placement("basket").names):
                left = read_draft(without_rule(changed, label, "basket")).in_placement("basket")
                assert sorted([*left.names, label]) == sorted(names)


def test_a_draft_opens_no_file(tmp_path):
    stock = f"stock = '{tmp_path / 'absent.csv'}'"
    assert read_draft(f"{stock}\n[placement.home]\n{stock}").in_placement("home") == Rules()
    with pytest.raises(InputError, match="cannot hold placements"):
        read_draft(f"[placement.home.placement.next]\n{stock}")


@pytest.mark.parametrize(
    ("change", "fields", "message"),
    [("pin", {}, "which items"), ("new", {"items": "x"}, "not a number"), ("pin", {"value": "p", "end": "1"}, "date")],
)
def test_a_form_that_makes_no_rule_is_refused(change, fields, message):
    with pytest.raises(InputError, match=message):
        with_rule("", change, lambda name: fields.get(name, ""), "")
