"""Product feeds in RSS and Atom."""

import gzip

import pytest

from purerec.data import in_categories, read_dataset
from purerec.runtime.errors import InputError

GOOGLE = 'xmlns:g="http://base.google.com/ns/1.0"'
TEA = """<g:id>007</g:id><title><![CDATA[Thé & <milk>]]></title><g:gtin>4006381333931</g:gtin>
<g:price>4.50 EUR</g:price><g:availability>in stock</g:availability><g:item_group_id>t</g:item_group_id>
<g:product_type>Food &gt; Tea</g:product_type><g:product_type>Gifts</g:product_type><!-- a remark -->
<g:shipping><g:price>3.90 EUR</g:price></g:shipping><g:cost_of_goods_sold>2.00 EUR</g:cost_of_goods_sold>"""
MUG = """<g:id>8</g:id><title>Mug</title><g:title>Blue mug</g:title><g:price>9.00 EUR</g:price>
<g:sale_price>8.00 EUR</g:sale_price><g:availability>out_of_stock</g:availability><g:brand>Acme</g:brand>"""
RSS = f"<rss {GOOGLE}><channel><title>Shop</title><item>{TEA}</item>\n<item>{MUG}</item></channel></rss>"
ATOM = f"""<feed xmlns="http://www.w3.org/2005/Atom" {GOOGLE}><title>Shop</title><id>tag:shop</id>
<entry><id>tag:1</id><link href="https://shop.example/tea"/>{TEA}</entry><entry>{MUG}</entry></feed>"""
FORMS = {
    "RSS": RSS.encode(),
    "Atom": ATOM.encode(),
    "Atom 0.3": ATOM.replace("http://www.w3.org/2005/Atom", "http://purl.org/atom/ns#").encode(),
    "a blank line first": f'\n<?xml version="1.0"?>{RSS}'.encode(),
    "Latin-1": f'<?xml version="1.0" encoding="ISO-8859-1"?>{RSS}'.encode("latin-1"),
    "UTF-16": f'<?xml version="1.0" encoding="UTF-16"?>{RSS}'.encode("utf-16"),
    "a byte-order mark": RSS.encode("utf-8-sig"),
    "gzip": gzip.compress(RSS.encode()),
    "another prefix": RSS.replace("g:", "ns0:").replace("xmlns:g", "xmlns:ns0").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_feed_is_an_items_table(saved, form):
    items = read_dataset(None, saved(FORMS[form], "feed")).items
    assert items.select("item_id", "name", "category", "price", "cost", "family", "hidden", "brand").rows() == [
        ("007", "Thé & <milk>", "Food > Tea", 4.5, 2, "t", None, None),
        ("8", "Blue mug", None, 9, None, None, "out of stock", "Acme"),
    ]
    assert in_categories(items, ["Gifts"]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RSS[:-30], "valid XML"),
        (RSS.replace("9.00 EUR", "nine"), "row 5"),
        ("<rss><channel/></rss>", "no products"),
        ('<?xml version="1.0"?><orders><item><id>1</id></item></orders>', "no RSS or Atom"),
        ("<!DOCTYPE html><html><body>Sign in</body></html>", "a web page"),
        ("<rss>" + "<a>" * 5000 + "</a>" * 5000 + "</rss>", "valid XML"),
    ],
    ids=range(6),
)
def test_a_bad_feed_is_refused_with_its_cause(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(None, saved(text, "feed.xml"))


def test_entities_are_not_expanded(saved):
    secret = saved("hush", "secret.txt")
    for entity in (f'SYSTEM "{secret.as_uri()}"', '"ha"'):
        feed = f"<!DOCTYPE rss [<!ENTITY e {entity}>]>" + RSS.replace("Acme", "&e;")
        with pytest.raises(InputError, match="entity"):
            read_dataset(None, saved(feed, "feed.xml"))
