"""Builds HTML as a tree, so that no text can become markup."""

import base64
import hashlib
from collections.abc import Iterable
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from orchestrator.plan.wording import printable

# How every report starts, by which a later one knows that it may replace the file.
PREAMBLE = b"<!DOCTYPE html>\n<!-- blindeval report -->\n"

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str) -> Element:
    """`kind` is the class attribute, and an underscore in another is a hyphen."""
    element = Element(name)
    for key, value in attributes.items():
        element.set("class" if key == "kind" else key.replace("_", "-"), printable(value))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def bullets(lines: Iterable[Child], **attributes: str) -> Element:
    return tag("ul", *(tag("li", line) for line in lines), **attributes)


def document(title: str, body: Element, more_style: str = "", preamble: bytes = PREAMBLE) -> bytes:
    """A whole page. Its policy lets a browser apply our stylesheet, and load or run nothing."""
    style = Element("style")
    style.text = resources.files(__package__).joinpath("page.css").read_text("utf-8") + more_style
    style_hash = base64.b64encode(hashlib.sha256(style.text.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{style_hash}'; base-uri 'none'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        style,
    )
    page = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return preamble + page.encode() + b"\n"
