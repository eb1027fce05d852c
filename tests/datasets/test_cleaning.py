import html
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcap.datasets.limits import MAX_CAPTION_CHARACTERS
from tfcap.datasets.readers.cleaning import clean_row
from tfcap.datasets.readers.rows import Row, Skipped


def clean_caption(caption):
    return clean_row(Row("a.jpg", caption, "t.csv:2"))


@pytest.mark.parametrize(
    ("caption", "expected", "kind"),
    [
        ("<START> A fox. <END> <pad>", "A fox.", "special tokens"),
        ("startseq a fox endseq", "a fox", "special tokens"),
        ("[CLS] a fox [SEP]", "a fox", "special tokens"),
        ("<s>A fox.</s>", "A fox.", "special tokens"),
        ("<image>\nA fox.<|im_end|>", "A fox.", "special tokens"),
        ("[start] <start_of_turn>A fox.<stop> [end]", "A fox.", "special tokens"),
        ("\x1b[1;32mA\x1b[0m fox.\x1b[K", "A fox.", "control characters"),
        ("\ufeffA _x001B_[31mfox.\x1a\u200b", "A fox.", "control characters"),
        ("<![CDATA[<p data-x>A fox.</p>]]>", "A fox.", "HTML"),
        ("A fox._x000D_\nIt runs.", "A fox. It runs.", "spreadsheet escapes"),
        ("<ul><li>Oak</li><li>2&nbsp;m</li></ul>", "Oak 2 m", "HTML"),
        ("A <a href='/x?a>b' rel=next>lamp</a>.<BR/>Brass", "A lamp. Brass", "HTML"),
        ("&lt;p&gt;H&amp;amp;M, &lt;5&#160;mm&lt;/p&gt;", "H&M, <5 mm", "HTML"),
        ("<style>p {color: red}</style><!-- note -->A rug", "A rug", "HTML"),
        ("10<sup>3</sup> l of H<sub>2</sub>O", "10³ l of H₂O", "HTML"),
    ],
)
def test_markup_is_removed_and_counted(caption, expected, kind):
    row = clean_caption(caption)
    assert (row.caption, row.cleaned) == (expected, (kind,))


@pytest.mark.parametrize(
    "caption",
    [
        *("#DIV/0!", "#NAME?", " #n/a ", "#WERT!", "Err:502", "<p>#REF!</p>", "<start> <end>"),
        *("#ÜBERLAUF!", "#YOK", "=VLOOKUP(A2,B:C,2)", "<NA>", "(blank)", "{{caption}}", "pending"),
        *("Caption needed", "Keine Beschreibung", "OLYMPUS DIGITAL CAMERA", "IMG_2031.JPG"),
        *("TBD", "[todo]", "t.b.d.", "N/A", "TODO: describe", "No description available."),
        *("[object Object]", "Lorem ipsum dolor sit amet", "<p>&nbsp;</p>", "???"),
    ],
)
def test_errors_and_placeholders_are_skipped(caption):
    assert isinstance(clean_caption(caption), Skipped)


@pytest.mark.parametrize(
    "caption",
    [
        *(
            "None",
            "NA",
            "nan",
            "null",
            "#7 bus",
            "#null hypothesis",
            "A to-do list.",
            "Todo el día.",
        ),
        *("Nodule <5 mm, cyst >2 cm", "H&M and AT&T; B&Q", "print&copy shop", "a<b and c>d"),
        *("#WOW!", "Pending storm", "Empty", "A [red] car", "\u1780\u200b\u1781", "Todo - bien"),
        *("A key marked <Enter>", "The start and the end", "XXXX opacity. XXXX.", "RNA seq plot"),
        *("A sign reads SOS [sic]", "Size XXXL", "-20°C, .5 oz", "Placeholder cards on a table"),
    ],
)
def test_text_that_resembles_markup_is_unchanged(caption):
    assert clean_caption(caption) == Row("a.jpg", caption, "t.csv:2")


@given(st.lists(st.sampled_from(["<5", ">2", "H&M", "é", '"wool"', "it's", "#3", "a"])))
def test_escaped_html_gives_the_original_text(words):
    text = " ".join(["Scarf", *words])
    assert clean_caption(f'<p class="x">{html.escape(text)}</p>').caption == text


@pytest.mark.parametrize("fragment", ["<p ", "<a b='", "<!--", "&amp;", "<s> ", "</s>", "- ", " "])
def test_repetitive_captions_are_cleaned_quickly(fragment):
    start = time.process_time()
    clean_caption(f"<s>{fragment * (MAX_CAPTION_CHARACTERS // len(fragment) - 9)}a b")
    assert time.process_time() - start < 0.2


def test_caption_is_composed_but_arabic_vowel_marks_keep_their_order():
    shadda_then_fatha = "\u0642\u0637\u0651\u064e\u0629"
    assert clean_caption(f"e\u0301 {shadda_then_fatha}").caption == f"\xe9 {shadda_then_fatha}"
