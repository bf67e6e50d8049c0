"""Rendering of tables in each output format."""

import pytest

from klrbench.report.render import Table, TableCell, render_tables


def test_user_text_is_escaped_in_every_format():
    names = ["<b>a&b_c%</b>", "a|b", "=1+1", "[x](y)", "-1"]
    rows = [
        {"name": TableCell.from_text("name", name), "n": TableCell.from_text("n", "1")}
        for name in names
    ]
    tables = [Table("<i>", rows, ["<u>"], {})]
    for escaped in (r"\<b\>a\&b_c%\</b\>", r"a\|b", r"[x\](y)"):
        assert escaped in render_tables(tables, "md")
    assert r"\textless{}b\textgreater{}a\&b\_c\%" in render_tables(tables, "tex")
    assert render_tables(tables, "csv").splitlines()[3::2] == ["'=1+1,1", "-1,1"]
    for escaped in ("&lt;b&gt;a&amp;b", "&lt;i&gt;", "&lt;u&gt;"):
        assert escaped in render_tables(tables, "html")


def test_latex_has_label_aligned_decimals_and_readable_headings():
    rows = [
        {"scenario.n_source": TableCell("5", {}), "gain": TableCell(text, {})}
        for text in ("-1.50", "+12.25")
    ]
    text = render_tables([Table("My_run: accuracy (%)", rows, [], {})], "tex")
    assert r"\label{tab:my-run-accuracy}" in text
    assert r"N source & Gain \\" in text
    assert r"5 & \phantom{0}$-$1.50" in text
    assert "5 & $+$12.25" in text


@pytest.mark.parametrize("output_format", ["terminal", "md", "tex", "html"])
def test_note_level_selects_caption_and_notes(output_format):
    table = Table("t", [{"a": TableCell("1", {})}], ["Detail."], {}, caption=["Legend."])
    texts = [render_tables([table], output_format, level) for level in ("none", "short", "full")]
    assert ["Legend." in text for text in texts] == [False, True, True]
    assert ["Detail." in text for text in texts] == [False, False, True]


def test_multiline_warning_stays_inside_latex_comment():
    table = Table("t", [{"a": TableCell("1", {})}], [], {}, warnings=["first\n\\second"])
    assert "% first \\second" in render_tables([table], "tex", "short").splitlines()
