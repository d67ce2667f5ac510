import pytest

from armlet import InputError
from armlet.data.labels import read_labels

NAMES = ["background", "tench, Tinca tinca", "café au lait", "crème brûlée", "7 up"]


@pytest.fixture
def read(tmp_path):
    def read(text, classes=5, encoding="utf-8"):
        (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
        return read_labels(tmp_path / "labels.txt", classes)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\n\n", " \t\n"])
def test_encodings_and_line_ends(read, encoding, line_end):
    text = line_end.join(NAMES) + line_end
    assert read(text, encoding=encoding) == dict(enumerate(NAMES))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("form", ["{} {}", "{}:{}", "{}. {}", "{}\t{}", "{},{}", " {:03} - {}"])
def test_numbered_lines_in_any_order(read, form, first):
    lines = [form.format(index, name) for index, name in enumerate(NAMES, first)]
    assert read("\n".join(reversed(lines))) == dict(enumerate(NAMES))


def test_gaps_keep_the_other_classes_in_place(read):
    assert read("0 cat\n4 dog") == {0: "cat", 4: "dog"}
    assert read("cat\n\n\n\ndog\n") == {0: "cat", 4: "dog"}


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2", "3", "4"],
        ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"],
        ["1 cent", "2 pence", "5 yen", "10 euro", "20 francs"],
    ],
)
def test_labels_that_only_look_numbered(read, names):
    assert read("\n".join(names)) == dict(enumerate(names))


def test_a_background_label_that_the_model_lacks_is_dropped(read):
    assert read("\n".join(NAMES), classes=4) == dict(enumerate(NAMES[1:]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has 0 labels, but the model has 5"),
        ("a\nb\nc\nd", "background"),
        ("0 a\n1 b", "has 2"),
    ],
)
def test_labels_for_another_model_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_binary_file_is_refused(digits):
    with pytest.raises(InputError, match="not a text file"):
        read_labels(digits / "digits.tflite", 10)
