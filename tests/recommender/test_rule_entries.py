"""Changing and merging rules files, however they were written."""

import tomllib
from datetime import date

import pytest

from purerec import Rules
from purerec.recommender import RuleChange, RuleEntry, rewritten, rule_entries, with_file_edit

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
    'exclude_items = [\n  1, # recalled\n  "p2",\n]\n[block.a]\n[[pin]]\nitem = "p2"\nslot = 3\n[block.b]\nk = 2\n',
]
ODD = 'a "b"\n[c]'
RULES = [
    ("exclude_categories", ODD),
    ("exclude_items", "p9"),
    ("pin", {"item": "p9", "slot": 1, "end": date(2099, 1, 2)}),
    ("boost", {"where": {ODD: "x"}, "factor": 0.5}),
    ("max_per", {"column": "brand", "items": 2}),
    ("max_per_category", 2),
    ("exposure", {"where": {"b": "x"}, "min_share": 0.35}),
]


def meaning(rules, scope):
    """The rules of one table, as `Rules` reads them."""
    if scope:
        own = getattr(rules, scope[0]).get(scope[1])
        rules = Rules() if own is None else getattr(own, "rules", own)
    return rules.in_placement("none")


def as_sets(rules):
    return {
        key: set(value) if isinstance(value, tuple | list) else value for key, value in vars(rules).items() if value
    }


@pytest.mark.parametrize("text", FILES)
def test_a_rule_is_added_in_its_own_table_and_any_one_can_be_taken_out(text):
    scopes, before = [(), ("placement", "basket"), ("block", "b")], Rules.load(tomllib.loads(text))
    for key, value in RULES:
        for scope in scopes:
            changed = RuleChange([entry := RuleEntry(scope, key, value)], []).made_to(text)
            for other in scopes:
                expected = meaning(before, other).narrowed(entry.alone() if other == scope else Rules())
                assert as_sets(meaning(Rules.load(tomllib.loads(changed)), other)) == as_sets(expected)
            assert all(comment in changed for comment in ("# only a comment", "# recalled") if comment in text)
            for gone in (one for one in rule_entries(changed) if one.key):
                left = rewritten(changed, [one for one in rule_entries(changed) if one != gone])
                assert RuleChange.between(changed, left) == ([], [gone])


def test_an_edit_of_the_file_keeps_the_other_changes_and_wins_a_clash():
    file = 'max_per_category = 3\nexclude_items = ["a", "b"]\n'
    applied = 'max_per_category = 2\nexclude_items = ["a", "c"]\npin = [{item = "x", slot = 1}, {item = "y", slot = 2}]'
    edited = '# new\nmax_per_category = 4\nexclude_items = ["b", "d"]\n[[pin]]\nitem = "z"\nslot = 1\n'
    merged = with_file_edit(applied, file, edited)
    pins = [{"item": "z", "slot": 1}, {"item": "y", "slot": 2}]
    assert merged.startswith("# new")
    assert tomllib.loads(merged) == {"max_per_category": 4, "exclude_items": ["d", "c"], "pin": pins}
    assert with_file_edit(applied, file, applied) == applied
