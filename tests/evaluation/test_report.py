from pathlib import Path

from helpers import bgnmt, write_lines
from sample_systems import TARGETS


def test_the_report_is_self_contained_and_keeps_text_as_text():
    write_lines("<b>", ["<script>alert(1)</script> {{ 7 * 7 }}", *TARGETS[1:]])
    bgnmt("evaluate", "--hypotheses", "<b>", "--reference", "ref", "--report", "report.html")
    page = Path("report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}" in page
    assert "By sentence length" in page and "Worst sentences" in page
    assert not any(text in page for text in ("<script", "<b>", "http", "src="))
