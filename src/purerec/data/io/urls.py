"""URLs, which may hold a password, as messages may show them."""

import re
from urllib.parse import unquote

# One slash also counts, as that is what a `Path` leaves of two.
_URL = re.compile(r"(?s)(?:jdbc:)?(?P<scheme>[A-Za-z][\w+]+):(?://?|\\)(?P<rest>.*)")


def split_url(text: str) -> tuple[str, str] | None:
    """A URL's scheme, in lower case and without a driver such as "+psycopg", and the rest. None for a path."""
    url = _URL.fullmatch(text)
    return (url["scheme"].lower().partition("+")[0], url["rest"]) if url else None


def without_secrets(text: str) -> str:
    """A URL without its user, password and parameters, however badly they are escaped. A path stays as it is."""
    if (url := split_url(text)) is None:
        return re.sub(r"(?is)\b(password|pwd)\s*=.*", r"\1=…", text)  # as in "host=db password=x"
    scheme, rest = url
    login, _, place = rest.rpartition("@")
    # After a "?", the "@" may as well stand in a parameter, whose end would then pass for the host.
    return f"{scheme}://{'…' if '?' in login else place.partition('?')[0]}"


def without_password(url: str) -> str:
    """A well-formed URL with all else that it takes to connect."""
    url = re.sub(r"^([^/]*//[^:@/]*):[^@/]*@", r"\1@", url)
    place, _, query = url.partition("?")
    kept = [parameter for parameter in query.split("&") if "password" not in unquote(parameter.partition("=")[0])]
    return f"{place}?{'&'.join(kept)}".removesuffix("?")
