"""Tables in PostgreSQL and files in S3, from servers on loopback."""

import gc
import gzip
import sys
import tempfile
import traceback
from pathlib import Path
from urllib.parse import quote

import boto3
import psycopg
import pytest
from moto import settings
from moto.server import ThreadedMotoServer

from purerec.cli.app import main
from purerec.data import read_dataset, read_events
from purerec.data.io.urls import without_secrets
from purerec.runtime.errors import InputError
from tests.data.saving import written, zipped
from tests.data.test_parts import FEB, ITEMS, JAN, LOG, MAR, MONTHS, WHOLE, events
from tests.postgres import PASSWORD, postgres  # noqa: F401
from tests.shop import budget_for

KEYS = {"AWS_ACCESS_KEY_ID": "AKIATIGERTIGERTIGER", "AWS_SECRET_ACCESS_KEY": PASSWORD, "AWS_SESSION_TOKEN": "a-Tiger"}


def refusal(source):
    """All that a traceback would print."""
    with pytest.raises(InputError) as raised:
        read_dataset(source)
    printed = "".join(traceback.format_exception(raised.value))
    assert "tiger" not in printed.lower()
    return str(raised.value)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql://shop:tiger@db:5432/shop?sslmode=require", "postgresql://db:5432/shop"),
        ("postgresql+psycopg://shop:ti@g/e#r@db/shop", "postgresql://db/shop"),
        ("postgresql:/shop:tiger@db/shop", "postgresql://db/shop"),
        ("postgresql://db/shop?password=tiger", "postgresql://db/shop"),
        ("postgresql://db/shop?password=ti@ger", "postgresql://…"),
        ("postgresql://shop:ti?ger@db/shop", "postgresql://…"),
        ("C:/orders@2024?.csv", "C:/orders@2024?.csv"),
    ],
)
def test_a_url_is_shown_without_its_secrets(given, shown):
    assert without_secrets(given) == shown


@pytest.fixture(scope="module")
def database(postgres):  # noqa: F811
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute(
            f"""
            ALTER DATABASE {connection.info.dbname} SET DateStyle = 'German';
            ALTER DATABASE {connection.info.dbname} SET TimeZone = 'Asia/Kolkata';
            SET TimeZone = UTC;
            CREATE TABLE orders (user_id bigint, item_id text, created_at timestamptz, qty int, price numeric(9, 3));
            CREATE VIEW "Products" AS SELECT item_id, ARRAY['Tea', 'Gifts'] AS categories,
                E'a "b",\\nc' AS name, '{{}}'::jsonb AS extra, point(1, 2) AS place FROM orders GROUP BY 1
            """
        )
        connection.cursor().executemany("INSERT INTO orders VALUES (%s, %s, %s, %s, %s)", LOG.rows())
    return url


@pytest.mark.parametrize(
    "selection",
    [
        "?table=orders",
        "?sslmode=disable&table=public.orders",
        "?table=orders&sslmode=disable",
        "?query=SELECT * FROM orders WHERE item_id LIKE 'p%' AND 1 & 1 = 1 AND '@' <> '?' -- all",
        "?query=" + quote("SELECT *, user_id FROM orders;"),
    ],
)
def test_a_table_or_a_query_reads_as_the_file(database, selection):
    assert events(database + selection) == WHOLE


def test_types_keep_their_values_and_the_account_has_no_password(database):
    dataset = read_dataset(f"{database}?table=orders", items=Path(f"{database}?table=Products"))
    assert dataset.items.select("name", "category").unique().rows() == [('a "b", c', "Tea")]
    assert "(table orders)" in str(dataset.account)
    assert PASSWORD not in str(dataset.account.to_dict())
    user, item = "0b1c6b1e-52f0-4b8a-9d56-1f0c2f6f1a11", "12345678901234567890"
    query = f"SELECT '{user}'::uuid AS user_id, {item}::numeric(20) AS sku, false AS clicked"
    assert read_events(f"{database}?query={query}").select("user_id", "item_id", "kind").rows() == [(user, item, 0)]


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ("", "say what to read"),
        ("?table=nothing", "no such table"),
        ("?table=orders;DROP TABLE orders", "invalid name"),
        ("?query=SELECT user_id, item_id FROM orders WHERE false", "no events"),
        ("?query=SELECT 'Tiger' FROM nothing", '"nothing" does not exist'),
        ("?query=SELECT user_id, item_id FROM orders FOR UPDATE", "read-only"),
        ("?query=SELECT 1) AS a; COMMIT; DROP TABLE orders; SELECT * FROM (SELECT 1", "multiple commands"),
    ],
)
def test_a_database_is_only_ever_read(database, selection, words):
    assert words in refusal(database + selection)


@pytest.mark.parametrize(
    ("password", "words"),
    [("no-Tiger", "password authentication failed"), *((f"a{sign}Tiger", "malformed") for sign in "@/?%")],
)
def test_a_refused_login_shows_no_password(database, password, words):
    assert words in refusal(database.replace(PASSWORD, password) + "?table=orders")


def test_the_command_line_shows_no_password(database, monkeypatch, capsys):
    for arguments in (["rollback", "model", database], [database], ["recommend", database], ["inspect", database]):
        monkeypatch.setattr(sys, "argv", ["purerec", *arguments])
        with pytest.raises(SystemExit, match="2"):
            main()
        printed = capsys.readouterr().err
        assert "127.0.0.1" in printed
        assert PASSWORD not in printed


@pytest.fixture(scope="module")
def s3_endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {name.lower(): value for name, value in KEYS.items()}
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
    client.create_bucket(Bucket="shop")
    objects = {f"log/{name}": text for name, text in (MONTHS | {"items.csv": ITEMS, "_SUCCESS": "", "": ""}).items()}
    objects |= {f"lake/m={n}/0.parquet": written(rows.write_parquet) for n, rows in enumerate((JAN, FEB, MAR))}
    objects |= {"delta/_delta_log/0.json": "{}", "delta/m=1/0.parquet": written(JAN.write_parquet)}
    objects |= {"all 2024.zip": zipped(MONTHS), "all.gz": gzip.compress(LOG.write_csv(separator=";").encode("utf-16"))}
    for key, body in objects.items():
        client.put_object(Bucket="shop", Key=key, Body=body)
    yield endpoint
    server.stop()


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    # Were a client ever to ask for credentials, it would ask this server.
    endpoints = dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT"), s3_endpoint)
    for name, value in (KEYS | endpoints).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("path", ["log", "log/", "log/*.csv", "lake", "lake/**/0.parquet", "all 2024.zip", "all.gz"])
def test_s3_reads_as_the_disk_and_leaves_nothing_on_it(s3, path, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert events(f"s3://shop/{path}") == WHOLE
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("s3://shop/nothing.csv", "no such file"),
        ("s3://nowhere/log.csv", "NoSuchBucket"),
        ("s3://shop/delta", "Delta"),
        ("s3://shop/delta/m=1/*.parquet", "Delta"),
        ("s3://key:Tiger@shop/log", "with no keys in it"),
        ("mysql://shop:Tiger@127.0.0.1/shop", "cannot be read from there"),
    ],
)
def test_what_is_not_there_to_read_is_refused(s3, url, words):
    assert words in refusal(url)


def test_a_log_too_large_for_memory_streams_from_either(s3, database, shop, s3_endpoint):
    client = boto3.client("s3", "us-east-1", endpoint_url=s3_endpoint)
    for number, rows in enumerate(shop.events.iter_slices(4000)):
        client.put_object(Bucket="shop", Key=f"large/{number}.parquet", Body=written(rows.write_parquet))
    query = "SELECT mod(n, 300) + 1 AS user_id, mod(n, 77) + 1 AS item_id FROM generate_series(1, 12000) AS n"
    for source in ("s3://shop/large", f"{database}?query={query}"):
        dataset = read_dataset(source, budget=budget_for(0.51, 12_000))
        assert dataset.unsampled.sample[:3] == (0.5, 300, 12_000)
        assert len(dataset.events) == 40 * len(dataset.users) > 4000


def test_without_keys_s3_says_what_to_set(s3, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" in refusal("s3://shop/log")


def test_refused_keys_are_not_shown(s3, monkeypatch):
    monkeypatch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)
    assert "S3 answers" in refusal("s3://shop/log/")
