import json

import numpy as np
import pytest

from coverset.errors import FaultyRows, InvalidInput
from coverset.images import LabelledScan, Preprocessing, draw, open_files, read_labelled
from tests.images.encoding import file, images, pixels, save, workbook

CLASSES = ["non_idc", "idc"]


def read(files, table=None, classes=CLASSES):
    labelled = read_labelled(files, table and file("labels", table), classes)
    return [(labelled.classes[image.label], image.patient) for image in labelled.images]


def faults(*arguments, **options):
    with pytest.raises(FaultyRows) as caught:
        read(*arguments, **options)
    return [(fault.file, fault.row, fault.problem.partition(".")[0]) for fault in caught.value.faults]


@pytest.mark.parametrize("classes", [CLASSES, None])
@pytest.mark.parametrize("wrapping", ["", "data/", "export/idc/"])
def test_class_folders(wrapping, classes):
    side_files = [file("README.txt", "Hello"), file(f"{wrapping}idc/Thumbs.db", "")]
    plain = images(f"{wrapping}idc/a.png", f"{wrapping}non_idc/a")
    assert read(plain + side_files, classes=classes) == [("idc", None), ("non_idc", None)]
    by_patient = images(*(wrapping + name for name in ("idc/007/a", "idc/7/a", "non_idc/007/a", "non_idc/NA/40X/a")))
    expected = [("idc", "007"), ("idc", "7"), ("non_idc", "007"), ("non_idc", "NA")]
    assert read(by_patient + side_files, classes=classes) == expected


def test_the_given_classes_keep_their_order_and_others_are_sorted():
    files = images("non_idc/a", "idc/a", "IDC/b", "idc/c")
    assert [image.label for image in read_labelled(files, classes=CLASSES).images] == [0, 1, 1, 1]
    assert read_labelled(files).classes == ("idc", "non_idc")


def test_one_class_alone():
    assert read(images("x/idc/p1/a", "x/idc/p2/a")) == [("idc", "p1"), ("idc", "p2")]


def test_labels_match_by_name_never_by_position():
    assert read(images("Non-IDC/a", "non idc/a", "NonIdc /a")) == [("non_idc", None)] * 3
    assert read(images("her2-/a", "HER2 +/a"), classes=["HER2+", "HER2-"]) == [("HER2-", None), ("HER2+", None)]
    assert [name for name, *_ in faults(images("0/a", "1/a", "idc/a"))] == ["0/a", "1/a"]
    assert len(faults(images("HER2/a", "HER2+/a"), classes=["HER2+", "HER2-"])) == 1


@pytest.mark.parametrize("folders", [("train", "test"), ("40X", "100x"), ("images", "images"), ("fold1", "Fold 2")])
def test_splits_and_magnifications_are_not_patients(folders):
    labelled = read_labelled(images(f"idc/{folders[0]}/a", f"non_idc/{folders[1]}/a"))
    assert not labelled.has_patients
    assert "not taken for patients" in labelled.notes[0]


@pytest.mark.parametrize("classes", [CLASSES, None])
@pytest.mark.parametrize(
    "names",
    [
        ("p1/idc/a", "p1/non_idc/a", "p2/idc/a"),
        ("p1/idc/a", "p1/non_idc/a", "p1/other/a", "p2/idc/a"),
        ("train/idc/a", "test/non_idc/a"),
        ("idc/lobular/p1/a", "non_idc/normal/p2/a"),
    ],
)
def test_ambiguous_folders_get_a_message(names, classes):
    with pytest.raises(InvalidInput, match=r"could be|splits"):
        read(images(*names), classes=classes)


def test_misplaced_files_are_listed():
    assert faults(images("stray.png", "idc/p1/a", "non_idc/b")) == [
        ("stray.png", None, "The file is not in a class folder"),
        ("non_idc/b", None, "The patient is missing, though other images have one"),
    ]


def test_data_without_images_or_labels():
    with pytest.raises(InvalidInput, match="no images"):
        read([file("labels.csv", "file,label")])
    with pytest.raises(InvalidInput, match="no labels"):
        read(images("a.png"))
    with pytest.raises(InvalidInput, match="no rows"):
        read(images("a.png"), "file,label")
    for folder in ("", "images/"):
        with pytest.raises(InvalidInput, match="no header"):
            read([*images(f"{folder}a.png"), file("labels.csv", "a.png,idc")])


@pytest.mark.parametrize(
    "spelling", ["scans/a.png", "a.png", ".\\scans\\a.png", "C:\\Lab\\a.png", "/mnt/set/scans/a.png", "A.PNG", "a"]
)
def test_a_table_finds_its_files(spelling):
    files = images("set/scans/a.png", "set/scans/b.png")
    table = f"file,label,patient\n{spelling},IDC,007\nb.png,non idc,7"
    expected = [("idc", "007"), ("non_idc", "7")]
    assert read(files, table) == read([*files, file("set/labels.csv", table)]) == expected
    assert read(images("a.png", "b.png"), table) == expected


def test_a_path_is_first_taken_from_the_tables_folder():
    files = [*images("set/old/a.png", "set/a.png"), file("set/labels.txt", "id\tlabel\na.png\tidc\nold/a.png\tidc")]
    assert [image.file.name for image in read_labelled(files).images] == ["set/a.png", "set/old/a.png"]


def test_a_workbook_may_have_remarks_beside_the_table():
    table = workbook([["Image", "Class", "Case"], ["a.png", "idc", 12, "check this one"]])
    assert read([*images("a.png"), file("labels.xlsx", table)]) == [("idc", "12")]


def test_every_faulty_row_is_listed_and_the_message_names_nobody():
    files = images("a.png", "b.png", "c.png", "x/d.png", "y/d.png", "e.png", "x/f.png", "g.png")
    rows = ["a.png,idc,Doe", "b.png,tumour,Roe", "c.png,idc,", "d.png,idc,Doe", "e.png,,Roe", "y/f.png,idc,Doe"]
    table = "\n".join(["file,label,patient", *rows, ",idc,Doe", "g.png,idc,Doe, J"])
    assert faults(files, table) == [
        ("b.png", 3, "The label is not one of the model's classes"),
        ("c.png", 4, "The patient is missing, though other images have one"),
        ("d.png", 5, "Several files have this name"),
        ("e.png", 6, "The label is missing"),
        ("y/f.png", 7, "The file is missing"),
        ("", 8, "The row names no file"),
        ("g.png", 9, "The row has more cells than the header"),
        ("x/f.png", None, "The image is not in the table"),
    ]
    with pytest.raises(FaultyRows, match=r"The file is missing \(1\).*non_idc, idc") as caught:
        read(files, table)
    text = str(caught.value) + "".join(fault.problem for fault in caught.value.faults)
    assert not any(word in text for word in ("Doe", "Roe", ".png", "tumour"))


def test_patient_ids_that_differ_only_in_case_are_ambiguous():
    assert len(faults(images("idc/p1/a", "idc/P1/a", "idc/p2/a"))) == 2


def test_an_empty_patient_column_is_no_patients():
    assert read(images("a"), "file,label,patient\na,idc,") == [("idc", None)]


def test_two_tables_need_a_choice():
    files = [*images("a"), file("1.csv", "file,label\na,idc"), file("2.csv", "file,label\na,non_idc")]
    with pytest.raises(InvalidInput, match="several tables"):
        read(files)
    assert read(files, "file,label\na,idc") == [("idc", None)]


def test_what_was_passed_over_is_noted():
    files = images("idc/a", "non_idc/b")
    assert "not used" in read_labelled([*files, file("stains.csv", "day,batch\n1,2")]).notes[0]
    overruled = read_labelled(files, file("labels", "file,label\na,non_idc\nb,idc"))
    assert [image.label for image in overruled.images] == [1, 0]
    assert "2 image(s) in another class's folder" in overruled.notes[0]


BREAKHIS = ["SOB_B_PT-14-100AB-40-001.png", "SOB_B_PT-14-100CD-40-001.png", "SOB_M_DC-14-200-400-002.png"]
TREE = "BreaKHis_v1/histology_slides/breast/{}/SOB/{}/SOB_X/40X/"


@pytest.mark.parametrize(
    "classes", [None, ["PT", "DC"], ["Phyllodes tumour", "ductal_carcinoma"], ["Benign", "Malignant"]]
)
@pytest.mark.parametrize("deep", [False, True])
def test_breakhis_names(classes, deep):
    folders = [TREE.format("benign", "phyllodes_tumor")] * 2 + [TREE.format("malignant", "ductal_carcinoma")]
    files = images(*(folder * deep + name for folder, name in zip(folders, BREAKHIS, strict=True)))
    first, second = classes or ["PT", "DC"]
    assert read(files, classes=classes) == [(first, "14-100"), (first, "14-100"), (second, "14-200")]


def test_breakhis_sorted_into_folders_or_listed_in_a_table():
    files = images(f"benign/{BREAKHIS[0]}", f"malignant/{BREAKHIS[2]}")
    assert read(files, classes=None) == [("benign", "14-100"), ("malignant", "14-200")]
    assert read(files[:1], f"file,label\n{BREAKHIS[0]},idc") == [("idc", "14-100")]
    files += images(f"malignant/{BREAKHIS[1]}", "benign/other.png")
    assert [name for name, *_ in faults(files, classes=None)] == [f"malignant/{BREAKHIS[1]}", "benign/other.png"]


def catalogue(**fields):
    keys = ("bethesda_system", "nucleus_x", "nucleus_y")
    records = [
        {"image_name": f"{name}.png", "classifications": [dict(zip(keys, cell, strict=True)) for cell in cells]}
        for name, cells in fields.items()
    ]
    return file("cric/classifications.json", json.dumps(records))


def test_cric_cells_are_cut_round_their_nuclei():
    field = np.asarray(draw(0))
    cells = catalogue(a=[("Negative for intraepithelial lesion", 180, 170), ("HSIL", 10, 50)], b=[("SCC", 1, 1)])
    labelled = read_labelled([cells, file("cric/images/a.png", save(field, "PNG"))], classes=["HSIL", "NILM"])
    assert [(image.label, image.patient) for image in labelled.images] == [(1, "a.png"), (0, "a.png")]
    centre, edge = (pixels(image.file.read()) for image in labelled.images)
    assert np.array_equal(centre, field[120:220, 130:230])
    assert np.array_equal(edge[:, 40:], field[:100, :60])
    assert (edge[:, :40] == 255).all()
    assert labelled.notes[0].startswith("1 of the 2 fields")


def test_cric_faults():
    cells = catalogue(a=[("HSIL", 900, 900)])
    assert faults([cells, *images("a.png", "z.png")], classes=None) == [
        ("z.png", None, "The image is not in classifications")
    ]
    with pytest.raises(FaultyRows, match="outside its field"):
        list(LabelledScan(read_labelled([cells, *images("a.png")]), Preprocessing(8, 8)))
    with pytest.raises(InvalidInput, match="CRIC's format"):
        read([file("classifications.json", '{"a": 1}'), *images("a.png")])


@pytest.mark.parametrize(
    ("name", "count", "classes", "patients"),
    [
        ("blood-cells/test.zip", 480, 8, 0),
        ("breast-idc/test.zip", 943, 2, 28),
        ("breakhis/subset.zip", 422, 8, 23),
        ("cric/publisher-layout.zip", 13, 3, 1),
    ],
)
def test_public_data_sets(shared_data, name, count, classes, patients):
    with open_files(shared_data / name) as files:
        labelled = read_labelled(files)
    assert (len(labelled.images), len(labelled.classes)) == (count, classes)
    assert len({image.patient for image in labelled.images} - {None}) == patients
