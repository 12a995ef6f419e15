import numpy as np
import openpyxl
import pytest
from scipy.special import softmax

from coverset.errors import InvalidInput
from coverset.evaluation import read_outputs

PROBABILITIES = np.array([[0.75, 0.25], [0.0, 1.0]])


@pytest.fixture
def read(tmp_path):
    def read(content, values=None):
        path = tmp_path / "outputs"
        with path.open("wb") as file:
            np.savez(file, **content) if isinstance(content, dict) else file.write(content.encode())
        return read_outputs(path, values)

    return read


def assert_is_the_sample(outputs):
    np.testing.assert_allclose(softmax(outputs.logits, axis=1), PROBABILITIES, atol=1e-4)
    assert tuple(outputs.classes) == ("benign", "tumour")
    assert outputs.labels.tolist() == [0, 1]
    assert list(outputs.patients) == ["007", "7"]


@pytest.mark.parametrize(
    "text",
    [
        "label,patient,benign,tumour\nbenign,007,0.75,0.25\ntumour,7,0,1\n",
        "label,patient,benign,tumour\nbenign,007,0,-1.0986\ntumour,7,-inf,2\n",
        "label,patient,logit_benign,logit_tumour,age\nbenign,007,1.0986,0,50\ntumour,7,0,20,61\n",
        "y_true,case id,P(benign),P(tumour)\n0,007,75%,25%\n1.0,7,0%,100%\n",
        "label,patient,benign_prob,tumour_prob\nbenign,007,0.75,0.25\ntumour,7,0,1\n",
        ",file,benign,tumour,age,site,Patient ID,Diagnosis\n0,a.png,0.75,0.25,50,x,007,Benign\n1,b,0,1,61,y,7,TUMOUR\n",
        "\ufeffExport\r\n\r\nLabel;Patient;benign;tumour\r\nbenign;007;0,75;0,25\r\n;;;\r\ntumour;7;0;1\r\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    assert_is_the_sample(read(text))


def test_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["label", "patient", "benign", "tumour"], ["benign", "007", 0.75, 0.25], ["tumour", 7, 0, 1]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "outputs.xlsx")
    assert_is_the_sample(read_outputs(tmp_path / "outputs.xlsx"))


@pytest.mark.parametrize("labels", [[0, 1], ["Benign", "tumour"]])
@pytest.mark.parametrize("numbers", [{"probabilities": PROBABILITIES}, {"logits": [[1.0986, 0], [0, 20]]}])
def test_arrays(read, labels, numbers):
    assert_is_the_sample(read({**numbers, "labels": labels, "patients": ["007", "7"], "classes": ["benign", "tumour"]}))


def test_numbered_classes_are_matched_by_name(read):
    assert read("label,p2,p1\n1,0.1,0.9\n2,0.8,0.2\n").labels.tolist() == [1, 0]
    assert read({"logits": np.eye(2), "labels": [1, 2], "classes": [2, 1]}).labels.tolist() == [1, 0]


def test_a_class_without_rows_is_kept(read):
    assert read("label,a,b,c\na,0.8,0.1,0.1\nb,0.1,0.8,0.1\n").classes == ("a", "b", "c")


def test_numbers_that_could_be_either_must_be_declared(read):
    text = "label,a,b\na,0.9,0.4\nb,0.2,0.7\n"
    with pytest.raises(InvalidInput, match="--values logits"):
        read(text)
    assert read(text, "logits").logits.tolist() == [[0.9, 0.4], [0.2, 0.7]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("label,a,b\n", "no rows"),
        ("label,a,b\na,1,0\nb,,1\n", "Row 3, column 2 holds no number"),
        ("label,a,b\na,1,0\nb,NaN,1\n", "Row 3, column 2 holds no number"),
        ("label,a,b\na,1,0\nc,0,1\n", "row 3 has no column"),
        ("label,a,b\n1,1,0\n2,0,1\n", "row 2 has no column"),
        ("label,prob_a\na,1\n", "at least two"),
        ("label,patient,a,b\na,x,1,0\nb,,0,1\n", "Row 3 has no patient"),
        ("label,a,b,age\na,1,-1,50\nb,-1,1,61\n", "Column 4 holds numbers"),
        ("label,a,A\na,1,0\n", "same class"),
        ("label,a,b,c\na,1,-1,0\nb,-1,1,\n", "Row 3, column 4 holds no number"),
        ("label,prob_a,prob_b\na,0.9,0.9\n", "sum to 1"),
        ({"logits": np.eye(2)}, "'labels'"),
        ({"logits": np.eye(2), "labels": [0]}, "a label a row"),
        ({"logits": np.eye(2), "labels": [1, 2]}, "column indices"),
        ({"logits": np.eye(2), "labels": ["a", "b"]}, "'classes'"),
        ({"probabilities": -np.eye(2), "labels": [0, 1]}, "from 0 to 1"),
        ({"logits": np.eye(2), "labels": np.array([0, None])}, "pickled"),
    ],
)
def test_a_file_that_cannot_be_trusted_names_its_cause(read, content, message):
    with pytest.raises(InvalidInput, match=message):
        read(content)
