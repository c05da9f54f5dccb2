"""Label lists, priors and costs, as people save them."""

import numpy as np
import pytest

from photonpipe.errors import InputError
from photonpipe.inputs import text
from photonpipe.inputs.tables import class_indices, read_costs, read_labels, read_priors

CLASSES = ["cat", "dog", "élan"]
SAVED = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "no last newline": str.rstrip,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "empty cells": lambda text: text.replace("\n", ",,\n") + ",,\n",
    "quotes": lambda text: '"' + text.rstrip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "comment": lambda text: "# Monday, second run\n" + text,
    "decomposed accents": lambda text: text.replace("é", "e\u0301"),
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "ma liste à moi.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def classes_in(path):
    labels = read_labels(path)
    indices = class_indices(labels.names, CLASSES, path)
    return [int(indices[truth] if truth >= 0 else truth) for truth in labels.truths]


@pytest.mark.parametrize("save", SAVED)
def test_labels(file, save):
    for content in [
        "2\n0\n-1\n1\n",
        "2.0\n0.0\n-1.0\n1.0\n" if "decimal" not in save else "2;0;-1;1",
        "label\n2\n0\n-1\n1\n",
        "Ziffer\n2\n0\n-1\n1\n",
        "2,0,-1,1\n",
        "élan\nCat\nnothing\ndog\n",
        "trial,Label,note\n0,élan,dim\n1,cat\n2,nothing\n3,dog\n",
        ",label\n0,2\n1,0\n2,-1\n3,1\n",
    ]:
        assert classes_in(file(SAVED[save](content))) == [2, 0, -1, 1], content


@pytest.mark.parametrize("save", SAVED)
def test_priors(file, save):
    for content in [
        "0.5\n0.3\n0.2\n",
        "prior\n50%\n30%\n20%\n",
        "0.5,0.3,0.2\n",
        "élan,cat,dog\n0.2,0.5,0.3\n",
        ",Prior,note,Class\n,0.3,,dog\n,0.2,rare,élan\n,0.5,,cat\n",
        "class,prior\ndog,0.3\nélan,0.2\ncat,0.5\n",
    ]:
        assert read_priors(file(SAVED[save](content)), CLASSES).tolist() == [0.5, 0.3, 0.2], content


@pytest.mark.parametrize("save", SAVED)
def test_costs(file, save):
    for content in [
        "0,1.5,2\n3,0,4\n5,6,0\n",
        "dog,cat,élan\n0,3,4\n1.5,0,2\n6,5,0\n",
        "truth,cat,dog,élan\nélan,5,6,0\ncat,0,1.5,2\ndog,3,0,4\n",
        ",0,1,2\n0,0,1.5,2\n1,3,0,4\n2,5,6,0\n",
    ]:
        assert read_costs(file(SAVED[save](content)), CLASSES).tolist() == [[0, 1.5, 2], [3, 0, 4], [5, 6, 0]], content


@pytest.mark.parametrize(
    "array", [np.array([2, 0, 1], ">i4"), np.array([[2.0], [0], [1]]), np.eye(3)[[2, 0, 1]], ["élan", "cat", "dog"]]
)
def test_labels_in_an_array(tmp_path, array):
    np.save(tmp_path / "labels.npy", array)
    assert classes_in(tmp_path / "labels.npy") == [2, 0, 1]


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (classes_in, "", "empty"),
        (classes_in, "1\n2\n".encode("utf-16"), "UTF-8"),
        (classes_in, "1\n2\n".encode("utf-16-le"), "UTF-16"),
        (classes_in, "élan\n".encode("latin-1"), "UTF-8"),
        (classes_in, "0,1\n1,2\n", "line 1: there are several columns"),
        (classes_in, "label,class\n1,2\n", "several columns may hold"),
        (classes_in, "trial,label\n0,1\n1,\n", "line 3: no single label"),
        (classes_in, "cat\ncow\n", "no class 'cow'"),
        (classes_in, "0\n3\n", "no class '3'"),
        (read_priors, "0.5\n0.5\n", "line 1 and fill 2 rows, for 3 classes"),
        (read_priors, "0.5\n-1\n1\n", "line 2: '-1'"),
        (read_priors, "cat;1,000\ndog;1\nélan;1\n", "'1,000'"),
        (read_priors, "cat,1\ncat,1\ndog,1\n", "named twice"),
        (classes_in, "cat\n#N/A\ndog\n", "no class '#N/A'"),
        (read_costs, "0;1,5;1\n1;0;1.200\n1;1;0\n", "line 2: '1.200' is ambiguous"),
        (read_costs, "0,1,1\n1,0\n1,1,0\n", "line 2: it has 2 values"),
        (read_costs, "0,1,1\n1,0,nan\n1,1,0\n", "line 2: 'nan'"),
    ],
)
def test_a_fault_is_named(file, read, content, cause):
    with pytest.raises(InputError, match=f"à moi.csv.*{cause}"):
        read(file(content), *([] if read is classes_in else [CLASSES]))


def test_text_past_the_limit_is_refused(file, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 10)
    with pytest.raises(InputError, match="at most"):
        read_labels(file("1\n" * 6))
