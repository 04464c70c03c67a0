import pytest

import gradsmith
from planted import FAULTS
from support import kinds, python, write


def test_a_finding_is_saved_and_replayed(tmp_path):
    fault = FAULTS["CachesTransposeForBackward"]
    arguments = fault.arguments(False, False) | {"corpus": tmp_path / "corpus"}
    assert fault.kind in kinds(gradsmith.check(**arguments, runs=300))
    saved = sorted((tmp_path / "corpus").iterdir())
    assert fault.kind in kinds(gradsmith.check(**arguments, runs=1))
    assert gradsmith.check(**arguments | fault.arguments(True, False), runs=1).ok
    assert sorted((tmp_path / "corpus").iterdir()) == saved


def test_a_program_for_another_layer_is_refused(tmp_path):
    write(tmp_path / "old.grad", "layer m = subject()\nx = tensor([4, 8])\ny = m(x)\n")
    with pytest.raises(gradsmith.UsageError, match=r"old.grad:3:7: m needs \[4, 16\]"):
        gradsmith.check(**FAULTS["KeepsLastInput"].arguments(True, False), corpus=tmp_path)


def test_the_pytest_plugin_sets_budget_seed_and_corpus(tmp_path):
    write(tmp_path / "pytest.ini", "[pytest]\ngradsmith_corpus = found\ngradsmith_seed = 3\n")
    write(
        tmp_path / "test_layer.py",
        """
        import gradsmith

        def test_wrong():
            gradsmith.assert_ok(lambda x: x * 2, [(4, 2)], lambda x: x * 3, runs=5)

        def test_budget():
            gradsmith.check(lambda x: x * 2, [(4, 2)])
        """,
    )
    result = python(
        "-m", "pytest", "--gradsmith-seed=7", "--gradsmith-seconds=-1", "-k", "budget", cwd=tmp_path
    )
    assert "seconds must be a positive number" in result.stdout
    result = python("-m", "pytest", "--gradsmith-seed=7", "-k", "wrong", cwd=tmp_path)
    assert "(seed 7)" in result.stdout and "1 failed" in result.stdout
    assert list(tmp_path.glob("found/test_wrong-*/value.output-*.grad"))
