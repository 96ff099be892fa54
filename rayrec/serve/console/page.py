"""The page with its style and script inside, under a policy that allows nothing else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from string import Template


@cache
def page() -> tuple[str, dict[str, str]]:
    """Its HTML and its headers."""
    html, style, script = ((files(__package__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    policy = (
        f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; frame-ancestors 'none'"
    )
    return Template(html).substitute(style=style, script=script), {"Content-Security-Policy": policy}


def _digest(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
