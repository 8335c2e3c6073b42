"""The query and the user part of a URL are shown nowhere."""

import traceback
from pathlib import Path

import pytest

from skytally.errors import DataWarning, InputError, hide_secrets

PASSWORDS = ["SECRET", "p@SECRET", "a/SECRET", "12/SECRET", "SECRET#x", "x?SECRET", "my SECRET"]
PASSWORDS += ["a@SECRET/b", "a@SECRET?b", "it's,(SECRET)", "SECRET:SECRET", "%40SECRET"]


@pytest.mark.parametrize("password", PASSWORDS)
@pytest.mark.parametrize("query", ["", "?sig=a/SECRET+b==", "?SECRET", "?to=a@b.org&k=a SECRET&x"])
@pytest.mark.parametrize("host", ["example.org", "127.0.0.1:80", "[::1]:80"])
def test_any_password_and_query_are_hidden(password, query, host):
    url = f"https://bob:{password}@{host}/a.tif{query}"
    shown = f"https://{host}/a.tif"
    assert str(InputError(f"{url} is bad, as is '{url}'.")) == f"{shown} is bad, as is '{shown}'."
    assert "SECRET" not in str(DataWarning(f"{Path(url).absolute()} does not exist."))


@pytest.mark.parametrize(
    "text",
    [
        "https://SECRET@example.org/a.tif",
        "/vsizip//vsicurl/https://example.org/a.zip?sig=SECRET/a.tif",
        "/vsicurl?url=https%3A%2F%2Fbob%3ASECRET%40example.org%2Fa.tif",
        "https://example.org/my lot.tif?sig=SECRET",
        "Max retries exceeded with url: /search?key=SECRET (Caused by a timeout)",
        "No cluster answers at bob:SECRET@example.org:8786.",
        "tls://bob:SECRET@scheduler:8786",
        "https:/bob:SECRET does not exist.",
    ],
)
def test_other_forms_are_hidden(text):
    assert "SECRET" not in hide_secrets(text)


@pytest.mark.parametrize(
    "text",
    [
        "http://127.0.0.1:8000/tiles/a@2x.tif is bad. Is it the zones? Ask me@example.org.",
        "https://example.org: no answer. Ask me@example.org.",
        r"C:\scenes\a@b.tif, file:///C:/a.tif and 'lots/a?.tif' at tcp://scheduler:8786.",
        "Give one such as EPSG:32611, or 2020-06-01T10:00:00+00:00 (why?).",
    ],
)
def test_other_text_is_left_alone(text):
    assert hide_secrets(text) == text


def test_the_causes_in_a_traceback_are_hidden_too():
    url = "https://bob:SECRET@example.org/a.tif?sig=SECRET"

    def read():
        try:
            Path(url).read_bytes()
        except OSError as error:
            raise ValueError(error) from error

    def refuse():
        try:
            read()
        except ValueError as error:
            raise InputError("It cannot be read.") from error

    with pytest.raises(InputError) as caught:
        refuse()
    shown = "".join(traceback.format_exception(caught.value))
    assert shown.count("example.org/a.tif") == 2
    assert "SECRET" not in shown
