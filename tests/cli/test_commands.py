import json
import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

from support.caches import file_of, flip_a_bit
from support.llama import write_checkpoint, write_llama
from tt_tensor import FormatError, checkpoint
from tt_tensor.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_llama("model", layers=1)

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


def test_a_cache_from_plan_to_comparison(run):
    assert "The weights fit n300." in run("plan model --recipe llama --mesh 1x2").out
    assert run("convert model out --recipe llama --board n300 --no-sync").out.startswith("Wrote 13 files (")
    assert "0 files (0 bytes)" in run("convert model out --recipe llama --board n300").out
    assert "--force" in run("convert model out --recipe llama", 1).err
    assert run("verify out --source model").out.endswith("\n13 files: 13 ok.\n")
    assert len(run("inspect out").out.splitlines()) == 14
    assert run("compare model out --all").out.count(".tensorbin") == 13

    path = file_of("out", "layers.0.attention.wo")
    shown = run(f"inspect {path}").out
    assert all(part in shown for part in ("[1, 1, 128, 256]", "shard dim 2", "[0, 1]", "o_proj.weight", "llama"))
    flip_a_bit(path)
    assert run("verify out", 1).out.startswith(f"damaged: {path}: ")
    assert run("convert model out --recipe llama --mesh 1x2").err.startswith("tt-tensor: warning: ")
    assert "Wrote 13 files" in run("convert model out --recipe llama --force --no-sync").out


def test_inspect_shows_the_options_that_a_file_records(run):
    run("convert model out --raw --rounding search --no-sync")
    shown = run(f"inspect {file_of('out', 'lm_head.weight')}").out
    assert "  raw          True\n  rounding     search\n" in shown


def test_long_results_show_the_worst_few_and_end_on_a_summary(run):
    rng = np.random.default_rng(0)
    weights = {f"w{n}": rng.standard_normal((32, 32 * n), np.float32) for n in range(1, 9)}
    write_checkpoint("old", weights)
    write_checkpoint("new", {key: weight * (1 + int(key[1]) / 10) for key, weight in weights.items()})
    run("convert old a --no-sync")
    run("convert new b --no-sync")
    for line, status, summary in [
        ("plan old", 0, "The weights fit n150."),
        ("compare old b", 0, "The lowest pcc is 0.9999"),
        ("diff a b", 1, "0 files equal, 8 different"),
    ]:
        printed = run(line, status).out
        assert list(dict.fromkeys(re.findall(r"w\d", printed))) == ["w8", "w7", "w6", "w5", "w4"]
        assert "and 3 more, which --all lists" in printed and printed.splitlines()[-1].startswith(summary)
        assert set(re.findall(r"w\d", run(f"{line} --all", status).out)) == weights.keys()

    flip_a_bit(file_of("a", "w8"))
    lines = run("verify a --source new", 1).out.splitlines()
    assert [line.split()[0] for line in lines[:7]] == ["damaged:", *["stale:"] * 5, "..."]
    assert lines[-1] == "8 files: 7 stale, 1 damaged."
    assert run("verify a --source new --all", 1).out.count("stale:") == 7


def test_compare_fails_past_a_limit(run):
    # The second weight has the smaller error, but bfloat16 makes it a constant.
    write_checkpoint("two", {"a": np.float32([1 + 2**-9, -1]), "b": np.float32([1 + 2**-12, 1])})
    assert run("compare two --max-relative-error 0.14%").out.endswith("Past the limit: none.\n")
    assert run("compare two --max-relative-error 0.13%", 1).out.endswith("Past the limit: 1.\n")
    assert "  b_dtype" in run("compare two --min-pcc 0.9", 1).out.splitlines()[1]
    assert len(json.loads(run("compare two --min-pcc 0.9 --json", 1).out)) == 2

    write_checkpoint("two", {"w": np.full((2, 2), 1e300)})
    assert run("compare two").out.endswith("A NaN or an infinity came or went in 1 file.\n")
    run("compare two --min-pcc -1", 1)
    run("compare two --max-relative-error 1000%", 1)


def test_a_limit_does_not_pass_a_file_that_was_not_measured(run, tmp_path):
    (tmp_path / "head.py").write_text(
        "import tt_tensor as tt\n"
        "def recipe(source, target):\n"
        "    yield tt.checkpoint.Output('head', source['lm_head.weight'], tt.bfloat4_b)\n"
    )
    run("convert model out --no-sync")
    run("compare model out --max-relative-error 2%")
    run("convert model out --no-sync --recipe head.py")
    assert "warning: no weight of the source leads to 1 of the files" in run("compare model out").err
    for limit in ("--max-relative-error 2%", "--min-pcc 0.999"):
        assert "head_dtype_BFLOAT4_B" in run(f"compare model out {limit}", 1).err
        assert "cannot be measured" in run(f"compare model out {limit} --recipe default --json", 1).err


def test_inspect_goes_on_past_what_it_cannot_read(run):
    write_checkpoint("three", dict.fromkeys("abc", np.ones(2, np.float32)))
    run("convert three out --no-sync")
    file_of("out", "a").write_bytes(b"")
    printed = run("inspect typo out", 1)
    assert re.findall(r"out/(\w)_dtype", printed.out) == ["b", "c"]
    absent, empty = printed.err.splitlines()
    assert "typo" in absent and "out/a_dtype" in empty
    assert len(json.loads(run("inspect out --json", 1).out)) == 2
    with pytest.raises(FormatError, match="a_dtype"):
        checkpoint.inspect("out")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ver", ["plain,verify"]),
        ("convert mo", ["file,mo"]),
        ("convert model ou", ["file,ou"]),
        ("verify out --source mo", ["file,mo"]),
        ("plan model --board n", ["plain,n150", "plain,n300"]),
        ("plan model --dtype f", ["plain,float32"]),
        ("plan model --rounding s", ["plain,search"]),
        ("plan model --recipe ll", ["file,ll", "plain,llama", "plain,llama-performance"]),
        ("run --mock t", ["plain,t3k"]),
        ("run script.py mo", ["file,mo"]),
    ],
)
def test_a_shell_is_offered_names_and_paths(run, monkeypatch, typed, offered):
    monkeypatch.setenv("_TT_TENSOR_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"tt-tensor {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert run("").out.split() == offered


def test_json(run):
    write_checkpoint("model", {"w": np.full((2, 2), 1e300), "v": np.ones(2, np.float32)})
    run("convert model out --dtype bfloat4_b --allow-flattening")

    def parsed(line):
        return json.loads(run(f"{line} --json").out, parse_constant=pytest.fail)

    again = parsed("convert model out --dtype bfloat4_b --allow-flattening")
    assert (again["written"], len(again["up_to_date"]), again["bytes_written"]) == ([], 2, 0)
    planned = parsed("plan model --dtype bfloat4_b")
    assert (planned["fits"], planned["bytes_per_chip"], planned["unused_keys"]) == (True, 576 + 2048, [])
    assert [file["size"] for file in parsed("inspect out")] == [file["size"] for file in planned["files"]]
    assert [file["status"] for file in parsed("verify out")["files"]] == ["ok", "ok"]
    assert [one["relative_error"] for one in parsed("compare model out")] == [None, 0]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("convert ./absent out", 1, "cannot read ./absent"),
        ("convert model/config.json out", 1, "no checkpoint index"),
        ("convert model model/config.json", 1, "cannot make the folder"),
        ("convert model out --dtype bfloat8", 1, "did you mean 'bfloat8_b'?"),
        ("convert model out --recipe absent.toml", 1, "cannot read absent.toml"),
        ("convert model out --recipe llama --mesh 1x3", 1, "split a head"),
        ("convert model", 2, "OUT"),
        ("convrt", 2, "convrt"),
        ("inspect model/config.json", 1, "config.json"),
        ("verify model/model.safetensors", 1, "is named like a checkpoint"),
        ("inspect model/model.safetensors", 1, "is named like a checkpoint"),
        ("diff model/model.safetensors model", 1, "is named like a checkpoint"),
        ("verify model/config.json", 1, "does not end in .tensorbin"),
        ("diff model typo", 1, "cannot read typo:"),
        ("diff typo model", 1, "cannot read typo:"),
        ("plan s3://bucket/model", 1, "s3://bucket/model is not the address of a Hugging Face model"),
        ("plan model --dtype int4", 1, "(choose from bfloat8_b, bfloat4_b, bfloat16, float32)"),
        ("compare model --max-relative-error 0.5", 2, "write it as in 1.5%"),
        ("compare model --max-relative-error nan%", 2, "no percentage"),
        ("compare model --min-pcc nan", 2, "nan is no limit"),
        ("compare model --min-pcc 99", 2, "--min-pcc"),
        ("verify model", 1, "holds no .tensorbin"),
    ],
)
def test_a_failure_is_one_line(run, line, status, message):
    printed = run(line, status)
    assert printed.out == "" and printed.err.count("\n") == 1
    assert printed.err.startswith("tt-tensor: error: ") and message in printed.err
    assert os.listdir() == ["model"]


def test_what_a_recipe_prints_stays_out_of_the_json(run, tmp_path):
    (tmp_path / "chatty.py").write_text(
        "import tt_tensor as tt\n"
        "def recipe(source, target):\n"
        "    print('hello')\n"
        "    yield tt.checkpoint.Output('head', source['lm_head.weight'])\n"
    )
    for line in ("convert model out", "plan model", "compare model", "verify out --source model"):
        printed = run(f"{line} --recipe chatty.py --json")
        assert json.loads(printed.out) and "hello" in printed.err
    assert json.loads(run("prune out --source model --recipe chatty.py --json").out)["kept"] == 1
    assert run("plan model --recipe chatty.py").out.startswith("hello")


def test_a_closed_standard_output_is_no_failure(run):
    command = ["sh", "-c", '"$0" -m tt_tensor convert model out --no-sync >&-', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    run("verify out --source model")


def test_ctrl_c(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "convert", interrupt)
    assert "interrupted" in run("convert model out", 130).err


def test_help_and_version(run):
    assert all(name in run("").out for name in ("convert", "plan", "inspect", "verify", "compare"))
    assert run("--version").out.startswith("tt-tensor 0.")


def test_text_from_a_checkpoint_is_never_markup_or_a_terminal_escape(run):
    key = "[bold]w[red]\x1b[2J\n"
    write_checkpoint("model", {key: np.float32([[np.nan, 1]])})
    printed = [run("convert model out", 1).err, run("convert model out --allow-flattening").err]
    printed += [run("inspect out").out, run("plan model").out, run("compare model").out]
    write_checkpoint("model", {key: np.array([-1])})
    printed += [run("convert model out", 1).err, run("verify out --source model", 1).out]
    for text in printed:
        assert "[bold]w[red]" in text and "\x1b" not in text


def test_a_conversion_imports_nothing_heavy(run):
    command = [sys.executable, "-X", "importtime", "-m", "tt_tensor.cli", "convert", "model", "out", "--no-sync"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "numpy" in imported
    assert imported.isdisjoint({"torch", "rich.console", "distributed", "huggingface_hub", "tomllib"})


def test_a_terminal_gets_a_progress_bar(run):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tt_tensor.cli", "convert", "model", "out", "--no-sync"]
    subprocess.run(command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True)
    os.set_blocking(ours, False)
    drawn = os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert b"0 bytes of 1.0 MB" in drawn


@pytest.mark.parametrize(("given", "meant"), [("bfp8", "bfloat8_b"), ("BFP4", "bfloat4_b"), ("bf16", "bfloat16")])
def test_a_dtype_s_short_name_suggests_its_own(run, given, meant):
    assert f"did you mean '{meant}'" in run(f"plan model --dtype {given}", 1).err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise SystemExit(0)", "SystemExit"),
        ("def recipe(s, t): raise SystemExit", "SystemExit"),
        ("def recipe(s, t): yield Output('w', apply(lambda _: sys.exit(), s['lm_head.weight']))", "SystemExit"),
        ("def recipe(s, t): numpy.asarray(s['lm_head.weight'])", "is lazy"),
        ("def recipe(s, t): s['lm_head.weight'].astype('(2,')", "no NumPy dtype"),
    ],
)
def test_a_recipe_that_exits_or_misuses_a_weight_fails(run, tmp_path, body, message):
    (tmp_path / "r.py").write_text(f"import sys, numpy\nfrom tt_tensor.checkpoint import *\n{body}")
    assert message in run("convert model out --recipe r.py", 1).err


def test_convert_imports_only_what_it_needs(run):
    command = [sys.executable, "-X", "importtime", "-m", "tt_tensor.cli", "convert", "model", "out", "--no-sync"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    assert "tt_tensor.checkpoint.conversion" in imported
    assert not imported & {"torch", "rich.console", "concurrent.futures", "tt_tensor.checkpoint.inventory"}
    assert not imported & {"html", "logging"}
