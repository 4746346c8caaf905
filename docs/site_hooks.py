"""Gives each file outside docs/ that a page links to a page of its own on the site."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"(?<=\]\()(?!https?://)[^)#]+")


def on_files(files: Files, config: Any) -> Files:
    waiting = [f"docs/{file.src_uri}" for file in files.documentation_pages()]
    while waiting:
        source = waiting.pop()
        for link in LINK.findall((ROOT / source).read_text(encoding="utf-8")):
            target = _target(source, link)
            if not target.startswith("docs/") and _page(target) not in files.src_uris:
                files.append(File.generated(config, _page(target), content=_shown(target)))
                waiting += [target] if target.endswith(".md") else []
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    own = page.file.src_uri
    if own.count(".") > 1:  # it only shows a file
        return markdown
    source = own.removeprefix("repository/") if own.startswith("repository/") else f"docs/{own}"
    folder = posixpath.dirname(own) or "."
    return LINK.sub(
        lambda link: posixpath.relpath(_page(_target(source, link[0])), folder), markdown
    )


def _target(source: str, link: str) -> str:
    """The linked file's path in the repository."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), link))


def _page(path: str) -> str:
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"repository/{path.removesuffix('.md')}.md"


def _shown(path: str) -> str:
    text = (ROOT / path).read_text(encoding="utf-8")
    return text if path.endswith(".md") else f"# {path}\n\n```{path.split('.')[-1]}\n{text}```\n"
