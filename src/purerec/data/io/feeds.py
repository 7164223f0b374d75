"""Product feeds in RSS or Atom, as Google Merchant Center and Meta take them."""

from collections.abc import Iterator
from itertools import chain, islice

import polars as pl
from lxml import etree

from purerec.data.io.files import File
from purerec.data.io.raw import NUMBERED, EmptyError, check_width
from purerec.runtime.errors import InputError

_RECORDS = ("{*}item", "{*}entry")
_FEEDS = ("rss", "feed", "RDF")
_GOOGLE = "base.google.com"
_BLOCK_BYTES, _BATCH_RECORDS = 1_000_000, 20_000


def read_feed(file: File) -> pl.DataFrame:
    """A row for each product, numbered by its line, and a column for each of its attributes."""
    records, table = _records(file), pl.DataFrame()
    while batch := list(islice(records, _BATCH_RECORDS)):
        rows = pl.DataFrame(batch, dict.fromkeys(chain(table.columns, *batch), pl.String))
        table = pl.concat([table, rows], how="diagonal")
    if table.is_empty():
        raise InputError(f"{file.name} is a feed with no products. Export it again.")
    return table.cast({NUMBERED: pl.UInt32})


def _records(file: File) -> Iterator[dict[str, str]]:
    parser = etree.XMLPullParser(tag=_RECORDS, resolve_entities=False, remove_comments=True, remove_pis=True)
    names = set[str]()
    try:
        with file.open() as stream:
            block = stream.read(_BLOCK_BYTES).lstrip()  # Shops' scripts often print a blank line first.
            _check_root(block, file)
            while block:
                parser.feed(block)
                for _, element in parser.read_events():
                    if isinstance(element, etree._Element) and not _is_within_record(element):
                        names.update(record := _attributes(element, file.name))
                        check_width(len(names), file.name)
                        yield record
                        element.clear()
                block = stream.read(_BLOCK_BYTES)
        parser.close()
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file.name} is not a feed in valid XML ({error.msg}). Export it again.") from None


def _check_root(start: bytes, file: File) -> None:
    """Any other XML would be held whole, as it has no records to let go of."""
    parser = etree.XMLPullParser(events=["start"], resolve_entities=False)
    parser.feed(start)
    _, root = next(parser.read_events(), (None, None))
    if not isinstance(root, etree._Element) or etree.QName(root).localname not in _FEEDS:
        if not file.named:
            raise EmptyError(file.name)  # It is some program's file, beside the tables.
        raise InputError(f"{file.name} is XML, but no RSS or Atom feed. Give a product feed, or a table such as CSV.")


def _is_within_record(element: etree._Element) -> bool:
    return next(element.iterancestors(*_RECORDS), None) is not None


def _attributes(record: etree._Element, source: str) -> dict[str, str]:
    """Google's attributes come before the feed's own of the same name. One that repeats is joined by "|"."""
    if next(record.iter(etree.Entity), None) is not None:
        raise InputError(f"{source}: line {record.sourceline} uses an XML entity of its own. Write the text out.")
    own: dict[str, list[str]] = {}
    google: dict[str, list[str]] = {}
    for field in record:
        namespace, _, name = field.tag.rpartition("}")
        is_google = _GOOGLE in namespace
        # A group, such as shipping with a price of its own, is no attribute of the product.
        if len(field) and field.get("type") != "xhtml":
            continue
        text = "".join(map(str, field.itertext())) if len(field) else field.text
        if text := (text or field.get("href") or field.get("term") or "").strip():
            (google if is_google else own).setdefault(name, []).append(text)
    return {NUMBERED: str(record.sourceline)} | {name: "|".join(texts) for name, texts in (own | google).items()}
