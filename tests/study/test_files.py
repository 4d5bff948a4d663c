"""Loading .mat files, image folders and tables, from files made here and from real data."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from rlsjax.study.files import load

RNG = np.random.default_rng(0)
X, T = RNG.normal(size=(12, 7)), RNG.normal(size=(6, 7))
Y, YT = np.repeat([1, 2, 3], 4), np.repeat([1, 2, 3], 2)
STACK = RNG.integers(0, 256, (12, 5, 4), dtype=np.uint8)


def refused(match, path, **options):
    with pytest.raises(ValueError, match=match) as caught:
        load(path, **options)
    assert "\n" not in str(caught.value)


@pytest.fixture
def mat(tmp_path):
    def write(**variables):
        savemat(tmp_path / "a.mat", variables)
        return tmp_path / "a.mat"

    return write


@pytest.fixture
def table(tmp_path):
    def write(text, name="a.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def image(tmp_path):
    def write(name, pixels):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "variables",
    [
        {"fea": X, "gnd": Y[:, None]},
        {"A": X.T, "who": Y.astype(float)},
        {"A": sparse.csc_array(X), "b": Y, "info": "text", "k": 3, "shape": [7, 1]},
        {"X": X, "Y": Y, "ans": Y[::-1], "W": np.ones((12, 12))},
        {"A": X, "b": Y, "order": np.arange(12), "basis": np.ones((3, 3))},
        {"set": {"pixels": X.T, "person": Y}},
        {"featureMat": X.T, "labelMat": np.eye(3)[Y - 1].T},
    ],
)
def test_mat_layouts(mat, variables):
    data = load(mat(**variables))
    assert_array_equal(data.X, X, strict=True)
    assert_array_equal(data.y, Y, strict=True)
    assert data.image_shape is data.split is data.feature_names is None


def test_mat_v73(tmp_path):
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in {"A": X.T, "b": Y[None] * 1.0}.items():
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_array_equal(load(path).X, X)
    assert_array_equal(load(path).y, Y)


@pytest.mark.parametrize(
    "names",
    [
        "NewTrain_DAT trainlabels NewTest_DAT testlabels",
        "tr_dat trls tt_dat ttls",
        "Xtr Ytr Xte Yte",
        "X y X_test y_test",
        "gallery gallery_id probe probe_id",
    ],
)
@pytest.mark.parametrize("test", [(T, YT), (-X, Y[::-1])])
def test_mat_train_and_test(mat, names, test):
    data = load(mat(**dict(zip(names.split(), (X.T, Y, test[0].T, test[1]), strict=True))))
    for rows, (samples, labels) in zip(data.split, ((X, Y), test), strict=True):
        assert_array_equal(data.X[rows], samples)
        assert_array_equal(data.y[rows], labels)


@pytest.mark.parametrize("train, test", [(np.arange(1, 9), np.arange(9, 13)), (Y < 3, Y == 3)])
def test_mat_index_split(mat, train, test):
    data = load(mat(A=X, b=Y, trainIdx=train, testIdx=test))
    assert [rows.tolist() for rows in data.split] == [[*range(8)], [8, 9, 10, 11]]


def test_mat_text_and_no_labels(mat):
    genes = np.array([f"g{j}" for j in range(7)], dtype=object)
    data = load(mat(A=X.T, genes=genes, kind=np.array(["ALL", "AML"] * 6, dtype=object)))
    assert data.y.tolist() == ["ALL", "AML"] * 6 and data.feature_names == list(genes)
    data = load(mat(A=X, genes=genes, k=3))
    assert data.y is None and data.X.shape == (12, 7) and "variables left out: k" in data.notes
    assert_array_equal(load(mat(A=X.T), samples_in="columns").X, X)


@pytest.mark.parametrize("stack", [STACK, np.moveaxis(STACK, 0, -1)])
@pytest.mark.parametrize("labels", [{"b": Y}, {}])
def test_mat_stack_is_upright(mat, stack, labels):
    path = mat(A=stack, **labels)
    assert_array_equal(load(path).X.reshape(12, *load(path).image_shape), STACK)
    small = load(path, resize=(3, 2))
    assert small.X.shape == (12, 6) and small.image_shape == (3, 2)


@pytest.mark.parametrize(
    "variables, match, options",
    [
        ({"A": X, "B": -X, "b": Y}, r"data_variable=.*A \(12, 7\)", {"data_variable": "A"}),
        ({"A": X, "b": Y, "c": Y[::-1]}, "label_variable=", {"label_variable": "b"}),
        ({"A": X, "gnd": Y[:-1]}, r"A \(12, 7\), gnd \(11,\)", {"unlabelled": True}),
        ({"A": np.c_[X, Y]}, "label_column=", {"label_column": -1}),
        ({"A": np.c_[Y, X].T}, "label_column=", {"label_column": "1", "samples_in": "columns"}),
    ],
)
def test_mat_ambiguity_names_the_option(mat, variables, match, options):
    refused(match, mat(**variables))
    assert_array_equal(load(mat(**variables), **options).X, X)


def test_mat_refusals(mat):
    refused("samples_in=", mat(A=X @ X.T, b=Y))
    refused("holds no samples", mat(trainIdx=[1, 2], testIdx=[3, 4]))
    refused(r"A\(1, 1\) is nan", mat(A=X * np.nan, b=Y))
    refused("label 1 of gnd is missing", mat(A=X, gnd=np.r_[np.nan, Y[1:]]))
    refused("resize= needs images", mat(A=X), resize=(2, 2))
    refused("data_variable='B' is not", mat(A=X), data_variable="B")
    refused("exceed the limit", mat(A=sparse.csc_array((10**6, 1000))))
    path = mat(A=X, a=Y, B=T, b=YT)
    refused("test_variable=", path)
    assert_array_equal(load(path, data_variable="A", test_variable="B").y, np.r_[Y, YT])


def test_folder_order_and_strays(image, tmp_path):
    names = [f"{c}_left index/{i}.png" for c in (2, 10) for i in (1, 2, 3, 10, 11, 20)]
    for name, pixels in zip(names, STACK, strict=True):
        image(name, np.dstack([pixels] * 3))
    for stray in ("README", "2_left index/Thumbs.db", "2_left index/._1.png"):
        (tmp_path / stray).write_text("x")
    data = load(tmp_path)
    assert_array_equal(data.X.reshape(12, *data.image_shape), STACK)
    assert data.y.tolist() == ["2_left index"] * 6 + ["10_left index"] * 6
    assert all(name in data.notes[-1] for name in ("README", "Thumbs.db", "._1.png"))


@pytest.mark.parametrize("suffix", ["png", "pgm", "tif"])
def test_folder_16_bit(image, tmp_path, suffix):
    image(f"1/a.{suffix}", STACK[0] * np.uint16(257))
    assert_array_equal(load(tmp_path).X[0], STACK[0].ravel() * 257.0)
    image("2/b.png", STACK[1])
    refused("bit depth", tmp_path)


def test_folder_sizes_and_damage(image, tmp_path):
    refused("no .* images", tmp_path)
    image("a/1.png", np.full((4, 6), 10, np.uint8))
    image("b/odd.png", np.full((8, 8), 20, np.uint8))
    refused(r"odd\.png.*resize=", tmp_path)
    assert_allclose(load(tmp_path, resize=(2, 3)).X, [[10] * 6, [20] * 6])
    refused("exceed the limit", tmp_path, resize=(10**5, 10**5))
    (tmp_path / "b/odd.png").write_text("x")
    refused(r"cannot read.*odd\.png", tmp_path)


def test_folder_train_and_test(image, tmp_path):
    for name, pixels in zip(("train/a", "train/b", "test/b"), STACK, strict=False):
        image(f"{name}/1.png", pixels)
    data = load(tmp_path)
    assert data.y.tolist() == ["a", "b", "b"]
    assert [rows.tolist() for rows in data.split] == [[0, 1], [2]]


VALUES = [[0.1, 2.5], [3.5, -4], [5.25, 6], [7.5, 1e-3]]


def rows(template, head=None):
    lines = [template.format(*v, i=i + 1, c="ab"[i % 2], k=i % 2) for i, v in enumerate(VALUES)]
    return "\n".join([head, *lines] if head else lines) + "\n"


@pytest.mark.parametrize(
    "text, y",
    [
        (rows("{},{},{c}", "p,q,kind"), list("abab")),
        (rows("{k}.0,{},{}", "Class,p,q"), [0, 1, 0, 1]),
        (rows("{},{},00{k}", "p,q,label"), ["000", "001"] * 2),
        (rows("{},{},{k}", "p,q,y"), [0, 1, 0, 1]),
        (rows("{i},{},{},{c}", ",p,q,label"), list("abab")),
        (rows("{i},{},{}", "count,p,q"), None),
        (rows("9{i}7,{},{}", "Sample ID,p,q"), None),
        (rows("s{i}\t{}\t{}", "p\tq"), None),
        (rows("{};{};{c}", "p;q;label"), list("abab")),
        (rows("{}, {}, {c}\r", "\ufeff\np, q, label\r") + ",,\n", list("abab")),
        (rows("{},{},{c}"), list("abab")),
        (rows("{i},{},{}"), None),
        (rows("{},{},checked", "p,q,remark"), None),
    ],
)
def test_table_layouts(table, text, y):
    data = load(table(text))
    assert data.X.tolist() == VALUES
    assert (None if data.y is None else data.y.tolist()) == y
    assert data.feature_names == (["p", "q"] if "p" in text else None)


def test_table_names_stay_text(table):
    names = ["=SUM(A1)", "a_b%", "NA", "001", "a_b%"]
    data = load(table(",".join(names) + ",label\n1,2,3,4,5,NA\n6,7,8,9,0,EU\n"))
    assert data.feature_names == names and data.y.tolist() == ["NA", "EU"]


@pytest.mark.parametrize(
    "text, match, options",
    [
        (rows("{},{},{k}", "p,q,subtype"), "label_column=", {"label_column": "subtype"}),
        (rows("{k},{},{}"), "label_column=", {"label_column": 1}),
        (rows("{},{},{c},x{k}", "p,q,r,s"), "label_column=", {"label_column": "r"}),
        (rows("9{i}7,{},{}", "barcode,p,q"), "id_column=", {"id_column": "barcode"}),
        (rows("{},{}", "0,1"), "header=", {"header": True}),
        (rows("{};{}", "p;q").replace(".", ","), "decimal=", {"decimal": ","}),
        (rows("{},{}", "Title\np,q"), "skip_rows=", {"skip_rows": 1}),
        (rows("{}|{}", "p|q"), "delimiter=", {"delimiter": "|"}),
        (rows("{},{},{i}%", "p,q,r"), "drop_columns=", {"drop_columns": "r"}),
    ],
)
def test_table_ambiguity_names_the_option(table, text, match, options):
    refused(match, table(text))
    assert load(table(text), **options).X.tolist() == VALUES


@pytest.mark.parametrize("cell", ["", "NA", "inf", "oops", "1_0", "#DIV/0!"])
def test_table_bad_cell(table, cell):
    refused(r"line 4, column 2 \('q'\)", table(f"p,q\n1.5,2\n\n3.5,{cell}\n"))


def test_table_refusals(table):
    refused("line 3.*label is missing", table("p,label\n1.5,a\n2.5,\n"))
    refused("header=", table(",2.5\n1.5,3\n2.5,4\n"))
    refused("summary", table("gene,s1,s2\ng1,1,2\nTotal,1,2\n"), samples_in="columns")
    refused("differ only in case", table("p,label\n1.5,all\n2.5,ALL\n"))
    refused("line 4 is a summary", table("p,label\n1.5,a\n2.5,b\n4,Total\n"))
    path = table(rows("{},{}", "é,q"), encoding="cp1252")
    refused("encoding=", path)
    assert load(path, encoding="cp1252").feature_names == ["é", "q"]


GENES = "Gene Description,Accession,3,call,1,call\nx,NA,1,A,2,P\nx,001,3,P,4,A\nz,g3,5,A,6,A\n"


def test_genes_in_rows_are_joined_by_id(table):
    path = table(GENES.replace("001", "g2"))
    labels = table("patient,cancer\n1,ALL\n2,ALL\n3,AML\n", "labels.csv")
    refused("samples_in=", path)
    data = load(path, samples_in="columns", label_file=labels)
    assert data.X.tolist() == [[1, 3, 5], [2, 4, 6]] and data.y.tolist() == ["AML", "ALL"]
    assert data.feature_names == ["NA", "g2", "g3"]
    assert "columns left out (3): 'Gene Description', 'call'" in data.notes
    assert "1 labels without a sample: 2" in data.notes
    data = load(table(GENES), samples_in="columns", label_file=labels, id_column="Accession")
    assert data.feature_names == ["NA", "001", "g3"]
    for text, match in (("1,a\n2,b", "no label for samples '3'"), ("1,a\n3,b\n1,b", "second")):
        labels = table("id,kind\n" + text, "labels.csv")
        refused(match, path, samples_in="columns", label_file=labels, id_column=2)


def test_genes_in_rows_with_a_label_row(table):
    data = load(table("gene,s1,s2\nclass,a,b\ng1,1,2\ng2,3,4\n"), samples_in="columns")
    assert data.X.tolist() == [[1, 3], [2, 4]] and data.y.tolist() == ["a", "b"]


def test_samples_in_rows_are_joined_by_id(table):
    labels = table("s4,7\ns1,5\ns3,5\ns2,6\n", "labels.csv")
    assert load(table(rows("s{i},{},{}", "id,p,q")), label_file=labels).y.tolist() == [5, 6, 5, 7]


def test_mistakes(table, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.mat"):
        load(tmp_path / "absent.mat")
    refused("unknown suffix", table("x", "a.xlsx"))
    refused("not a readable", table("x" * 200, "a.mat"))
    refused("empty", table(""))
    refused("resize= does not apply", table("x"), resize=(2, 2))
    refused("samples_in= must", table("x"), samples_in="cols")
    refused("cells of text", table("a," * 5000 + "\n" * 5000))
    for name, size in (("big.mat", 2**31 + 1), ("big.csv", 2**28 + 1)):
        os.truncate(table("", name), size)
        refused("bytes.* exceed the limit", tmp_path / name)


@pytest.fixture
def real():
    if not os.environ.get("RLSJAX_DATA"):
        pytest.skip("set RLSJAX_DATA to the folder of real data sets")
    return Path(os.environ["RLSJAX_DATA"])


@pytest.mark.parametrize(
    "name, shape, classes, image_shape, train",
    [
        ("faces/ORL_32x32.mat", (400, 1024), 40, None, None),
        ("faces/Yale_32x32.mat", (165, 1024), 15, None, None),
        ("faces/YaleB_32x32.mat", (2414, 1024), 38, None, None),
        ("selection/COIL20.mat", (1440, 1024), 20, None, None),
        ("selection/Isolet.mat", (1560, 617), 26, None, None),
        ("selection/pixraw10P.mat", (100, 10000), 10, None, None),
        ("selection/ALLAML.mat", (72, 7129), 2, None, None),
        ("selection/Prostate-GE.mat", (102, 5966), 2, None, None),
        ("selection/lymphoma.mat", (96, 4026), 9, None, None),
        ("selection/lung_small.mat", (73, 325), 7, None, None),
        ("selection/TOX-171.mat", (171, 5748), 4, None, None),
        ("files/orl_faces", (400, 10304), 40, (112, 92), None),
        ("files/ORL_32x32_v73.mat", (400, 1024), 40, None, None),
        ("files/Yale_image_stack.mat", (165, 10000), 15, (100, 100), None),
        ("files/BASEHOCK_sparse.mat", (1993, 4862), 2, None, None),
        ("files/USPS_9298.mat", (9298, 256), 10, None, 7291),
    ],
)
def test_real_files(real, name, shape, classes, image_shape, train):
    data = load(real / name)
    assert (data.X.shape, len(set(data.y)), data.image_shape) == (shape, classes, image_shape)
    assert (data.split and len(data.split[0])) == train


def test_real_golub(real):
    data = load(
        real / "files/golub/data_set_ALL_AML_train.csv",
        samples_in="columns",
        label_file=real / "files/golub/actual.csv",
    )
    assert data.X.shape == (38, 7129) and data.X[:2, 0].tolist() == [-214, -139]
    assert data.y.tolist() == ["ALL"] * 27 + ["AML"] * 11
    assert data.feature_names[0] == "AFFX-BioB-5_at"


def test_sample_ids(table, image, tmp_path):
    assert load(table("id,p,q\n007,1.5,2.5\n")).sample_ids == ["007"]
    assert load(table("gene,1.10,b\ng,1.5,2.5\n"), samples_in="columns").sample_ids == ["1.10", "b"]
    image("faces/a/1.png", STACK[0])
    assert load(tmp_path / "faces").sample_ids == ["a/1.png"]
