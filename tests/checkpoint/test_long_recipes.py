"""A trailer holds a long recipe's digest and the rule that made its file, so a cache grows in step with its files."""

import json

import numpy as np
import pytest

from support.caches import file_of, stamps
from support.llama import write_checkpoint
from tt_tensor.checkpoint import convert, inspect, plan, verify
from tt_tensor.serialization import provenance
from tt_tensor.serialization.provenance import Origin, Record

TILE = np.ones((32, 32), np.float32)


def rules(count):
    return "".join(f'[[rule]]\nmatch = "e.{n}"\nrename = "w{n}"\ndtype = "bfloat4_b"\n' for n in range(count))


def statuses(*arguments, **options):
    files = verify(*arguments, **options).files
    return {file.path.rpartition("/")[2].partition("_dtype")[0]: file.status for file in files if file.status != "ok"}


@pytest.fixture
def experts(model):
    tensors = {f"e.{n}": TILE for n in range(50)} | {"plain": TILE}
    write_checkpoint(model, tensors)
    return tensors


def test_the_size_of_a_file_does_not_grow_with_the_recipe(tmp_path, recipe_file):
    def first_size(count):
        source = write_checkpoint(tmp_path / str(count), {f"e.{n}": TILE for n in range(count)})
        return plan(source, recipe=recipe_file(rules(count))).files[0].size

    assert first_size(50) == first_size(500) < 1500


def test_each_file_is_checked_by_its_own_rule(model, out, experts, recipe_file):
    recipe = recipe_file(rules(50))
    result = convert(model, out, recipe=recipe, sync=False)
    assert result.bytes_written == plan(model, recipe=recipe).total_size
    recorded = json.loads(inspect(file_of(out, "w7"))[0].provenance["recipe"])
    assert recorded == {
        "key": "e.7",
        "rule": {"match": "e.7", "rename": "w7", "dtype": "bfloat4_b"},
    }
    assert statuses(out, model) == statuses(out, model, recipe=recipe) == {}
    assert not convert(model, out, recipe=recipe).written

    assert set(statuses(out, model, mesh="1x2").values()) == {"stale"}  # so the rules were run again
    del experts["e.4"]
    write_checkpoint(model, experts | {"e.3": -TILE})
    assert statuses(out, model) == {"w3": "stale", "w4": "stale"}


def test_the_digest_tells_another_recipe_and_the_recipe_finds_missing_files(model, out, experts, recipe_file):
    convert(model, out, recipe=recipe_file(rules(50)), sync=False)
    file_of(out, "w9").unlink()
    assert statuses(out, model, recipe=recipe_file(rules(50))) == {"w9": "missing"}
    assert statuses(out, model, recipe=recipe_file(rules(50) + "# more"))["w0"] == "stale"


def test_a_large_file_holds_the_whole_recipe_for_its_neighbours(model, out, experts, recipe_file):
    write_checkpoint(model, experts | {"plain": np.ones((1024, 1024), np.float32)})
    convert(model, out, recipe=recipe_file(rules(50)), sync=False)
    file_of(out, "w9").unlink()
    assert inspect(file_of(out, "plain"))[0].provenance["recipe"] == rules(50)
    assert statuses(out, model) == {"w9": "missing"}


def test_a_file_with_all_of_a_long_recipe_stays_as_it_is(model, out, experts, recipe_file, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "_SHORT_RECIPE", 1 << 20)  # as the first release wrote them
        convert(model, out, recipe=recipe_file(rules(50)), sync=False)
    before = stamps(out)
    convert(model, out, recipe=recipe_file(rules(50)))
    assert (stamps(out), statuses(out, model)) == (before, {})


def test_a_long_python_recipe_leaves_its_digest(model, out, experts, recipe_file):
    text = "from tt_tensor.checkpoint import Output\ndef recipe(s, t): yield Output('w', s['plain'])\n" + "#" * 9000
    convert(model, out, recipe=recipe_file(text, "r.py"))
    assert file_of(out, "w").stat().st_size < 2000
    assert statuses(out, model) == statuses(out, model, recipe=recipe_file(text, "r.py")) == {}
    assert statuses(out, model, recipe=recipe_file(text + "#", "r.py")) == {"w": "stale"}


@pytest.mark.parametrize(("first", "second"), [("e.1", "e.*"), ("*1", "e.1"), ("e.1", "e.1")])
def test_the_first_rule_wins_whether_it_is_spelled_out_or_a_pattern(model, experts, recipe_file, first, second):
    text = f'[[rule]]\nmatch = "{first}"\ndtype = "bfloat16"\n[[rule]]\nmatch = "{second}"\noptional = true'
    assert [file.dtype for file in plan(model, recipe=recipe_file(text)).files if file.keys == ["e.1"]] == ["bfloat16"]


@pytest.mark.parametrize(("field", "reason"), [({"raw": True}, "with --raw"), ({"rounding": "search"}, "is search")])
def test_an_option_is_stored_only_if_it_is_not_the_default(field, reason):
    usual = Record(Origin("default", "built-in", "n150", "1x1", "bfloat8_b"), {"w": "0"}, "1")
    other = usual._replace(origin=usual.origin._replace(**field))
    assert json.loads(other.provenance().target) == json.loads(usual.provenance().target) | field
    assert field.keys().isdisjoint(json.loads(usual.provenance().target))
    assert reason in Record.read(other.provenance()).difference(usual)
