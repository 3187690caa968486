import pytest
from markdown_it import MarkdownIt

from perfci.report.markdown import code_block, escape


@pytest.mark.parametrize(
    "text", ["**a** _b_ `c` ~~d~~", "[a](b) ![c](d) <img src=x>", "a | b \\| c", "&lt; $x$ \\"]
)
def test_escaped_text_renders_as_written_even_in_a_table(text):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(f"| {escape(text)} |\n| --- |")
    (cell,) = (token for token in tokens if token.type == "inline")
    assert [(child.type, child.content) for child in cell.children] == [("text", text)]


@pytest.mark.parametrize(
    "link", ["@everyone", "#12", "GH-12", "https://a.example", "www.a.example"]
)
def test_escaped_text_links_to_nothing(link):
    assert link not in escape(f"see {link}\n")


def test_a_log_cannot_end_its_code_block():
    (block,) = MarkdownIt().parse(code_block("````\n# out"))
    assert block.content == "````\n# out\n"
