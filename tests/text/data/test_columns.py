import pytest

from brownne_hf.errors import UserError


def table(header):
    width = header.count(",") + 1
    return "\n".join([header, ",".join("a" * width), ",".join("b" * width)])


@pytest.mark.parametrize(
    ("header", "flags", "texts", "label"),
    [
        ("id,source,Text,Label", {}, ("Text",), "Label"),
        ("label,hypothesis,premise,score", {}, ("premise", "hypothesis"), "label"),
        ("Sentence 1,Sentence 2,score", {}, ("Sentence 1", "Sentence 2"), "score"),
        ("Unnamed: 0,review,department", {}, ("review",), "department"),
        ("ticket,label", {}, ("ticket",), "label"),
        ("文本,标签", {"label_column_name": "标签"}, ("文本",), "标签"),
        ("x,z,w", {"text_column_names": ("z", "x")}, ("z", "x"), "w"),
        ("x,z,w", {"text_column_names": ("z,x",)}, ("z", "x"), "w"),
    ],
)
def test_obvious_and_named_columns_are_found(load, header, flags, texts, label):
    schema = load(table(header), **flags).schema
    assert (schema.text_columns, schema.label_column) == (texts, label)


@pytest.mark.parametrize(
    ("header", "flags", "message"),
    [
        ("text,topic,sentiment", {}, '"topic" and "sentiment" could each be the label'),
        ("review,comment,label", {}, '"review" and "comment" could each be the text'),
        ("text,text,label", {}, "could each be the text"),
        ("title,abstract,label", {}, '"title", "abstract" and "label"; choose with `text_column_names`'),
        (
            "text,stars",
            {"label_column_name": "label"},
            'no column "label". Its columns are "text" and "stars"',
        ),
        ("a,b,c,label", {"text_column_names": ("a", "b", "c")}, "one text or a pair"),
        ("a,b", {"text_column_names": ("a",), "label_column_name": "a"}, "both a text and the label"),
    ],
)
def test_other_columns_get_a_message_that_lists_them(load, header, flags, message):
    with pytest.raises(UserError, match=message):
        load(table(header), **flags)
