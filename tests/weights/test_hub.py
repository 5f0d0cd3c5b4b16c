"""The real hub library, against a small hub on this machine."""

import hashlib
import http.server
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
import urllib.parse

import numpy as np
import pytest
from safetensors.numpy import save_file

import tt_tensor as tt
from support.llama import write_checkpoint
from support.quantized import compressed_config, write_tensors
from tt_tensor.checkpoint import Checkpoint
from tt_tensor.weights.checkpoint import hub_model_of
from tt_tensor.weights.hub import is_address, model_at, parse_address

pytest.importorskip("huggingface_hub")

LARGE = np.ones((256, 256), np.float32)
SECRET = "MADEUPSECRET"


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the model `some/model`, whose revisions are the folders in `server.root`."""

    def do_GET(self):
        path, commits = urllib.parse.unquote(self.path.partition("?")[0]), {}
        for folder in self.server.root.iterdir():
            commit = hashlib.sha1(folder.name.encode()).hexdigest()
            commits[folder.name] = commits[commit] = (commit, folder)
        match = re.fullmatch(r"(?:/api/models)?/some/model(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if path == "/store":  # as a real one does, it quotes the signature that it refuses
            return self.reply(403, self.path.partition("Signature=")[2].encode(), {"Content-Type": "application/xml"})
        if not match or (match[2] or "main") not in commits:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound" if match else "RepoNotFound"})
        (commit, folder), request = commits[match[2] or "main"], (self.command, path, self.headers["Range"])
        if self.server.is_busy and self.command == "GET" and request not in self.server.refused:
            self.server.refused.add(request)
            return self.reply(503, b"")
        if match[1] == "tree":
            sizes = {str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*.*")}
            entries = [{"type": "file", "path": name, "size": size, "oid": "0" * 40} for name, size in sizes.items()]
            return self.reply(200, json.dumps(entries).encode())
        if match[1] != "resolve":
            return self.reply(200, json.dumps({"id": "some/model", "sha": commit}).encode())
        data = (folder / match[3]).read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        if self.server.is_signing and self.command == "GET":
            return self.reply(302, b"", {"Location": f"/store?Expires=1&Signature={SECRET}"})
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""):
            data = data[int(span[1]) : int(span[2]) + 1]
        if self.command == "GET":
            self.server.sent[match[3]] = self.server.sent.get(match[3], 0) + len(data)
        return self.reply(206 if span else 200, data, headers)

    do_HEAD = do_GET

    def reply(self, status, data, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    def run(*arguments, status=0, **variables):
        inherited = {name: value for name, value in os.environ.items() if not re.match(r"(?i)hf_|.*_proxy$", name)}
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "home")}
        command = [
            sys.executable,
            "-c",
            "from tt_tensor.cli import main; raise SystemExit(main())",
            *map(str, arguments),
        ]
        environment = inherited | own | {"HF_HUB_DISABLE_TELEMETRY": "1"} | variables
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.run, server.sent = tmp_path / "hub", run, {}
        server.is_busy, server.refused = False, set()
        server.is_signing = False
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def planned(hub, *arguments, **variables):
    files = json.loads(hub.run("plan", *arguments, "--json", **variables).stdout)["files"]
    return {file["name"].partition("_dtype_")[0]: file["shape"] for file in files}


def downloaded(hub):
    return {name for name, size in hub.sent.items() if size >= LARGE.nbytes}


def test_plan_downloads_no_weights_and_convert_only_those_that_it_needs(hub, out, recipe_file):
    main = write_checkpoint(hub.root / "main", {"a": LARGE, "b": LARGE}, {}, shards=2)
    for name in ("model.fp16.safetensors", "pytorch_model.bin"):
        (main / name).write_bytes(LARGE.tobytes())
    assert planned(hub, "some/model") == {"a": [256, 256], "b": [256, 256]}
    assert not downloaded(hub)
    done = hub.run("convert", "some/model", out, "--recipe", recipe_file('[[rule]]\nmatch = "a"\nskip = true\n'))
    assert downloaded(hub) == {"model-00002-of-00002.safetensors"}
    assert "pytorch_model.bin" in done.stderr
    hub.run("verify", out, "--source", main)


def test_a_revision_and_a_subfolder_and_the_same_again_offline(hub, out):
    write_checkpoint(hub.root / "main", {"new": LARGE})
    write_checkpoint(hub.root / "v1" / "unet", {"old": LARGE, "older": LARGE}, {}, shards=2)
    hub.run("convert", "some/model", out, "--revision", "v1", "--subfolder", "unet")
    assert planned(hub, "some/model/unet", "--revision", "v1", HF_HUB_OFFLINE="1").keys() == {"old", "older"}
    assert "v2" in hub.run("plan", "some/model", "--revision", "v2", status=1).stderr


def test_an_address_names_a_model_its_folder_or_its_file(hub):
    write_checkpoint(hub.root / "main", {"new": LARGE})
    write_checkpoint(hub.root / "v1" / "unet", {"old": LARGE, "older": LARGE}, {}, shards=2)
    page = f"http://127.0.0.1:{hub.server_port}/some/model"
    assert planned(hub, f"{page}/?library=transformers").keys() == {"new"}
    assert planned(hub, f"{page}/tree/v1/unet").keys() == {"old", "older"}
    assert planned(hub, f"{page}/blob/v1/unet/model-00002-of-00002.safetensors").keys() == {"older"}
    assert "'v1', and not 'v2'" in hub.run("plan", f"{page}/tree/v1", "--revision", "v2", status=1).stderr
    complaint = hub.run("plan", f"{page}/tree/v1/vae", status=1).stderr
    assert "error: the Hugging Face model some/model: it has no safetensors or PyTorch weights in vae" in complaint


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("https://hf.co/some/model-1.5", ("some/model-1.5", None, "", None)),
        ("huggingface.co/some/model", ("some/model", None, "", None)),
        ("https://huggingface.co/some/model.git", ("some/model", None, "", None)),
        ("www.huggingface.co/some/model/tree/refs/pr/12/unet", ("some/model", "refs/pr/12", "unet", None)),
        ("https://huggingface.co/some/model/blob/refs%2Fpr%2F1/a/b.pt#top", ("some/model", "refs/pr/1", "a", "b.pt")),
        ("https://huggingface.co/gpt2/tree/main", ("gpt2", "main", "", None)),
    ],
)
def test_an_address_is_understood_as_people_copy_it(url, parts):
    assert is_address(url)
    assert parse_address(url) == parts


def test_another_address_is_refused_without_its_secrets(hub):
    with pytest.raises(tt.SpecError, match="not the address of a Hugging Face model") as caught:
        Checkpoint(f"http://me:{SECRET}@127.0.0.1:{hub.server_port}/some/model?token={SECRET}")
    assert SECRET not in str(caught.value)


def test_only_a_download_draws_bars(hub, out):
    write_checkpoint(hub.root / "main", {"a": LARGE}, {})
    as_on_a_terminal = {"HF_HUB_DISABLE_PROGRESS_BARS": "0", "TQDM_POSITION": "-1"}
    assert "100%" in hub.run("convert", "some/model", out, **as_on_a_terminal).stderr
    assert hub.run("convert", "some/model", out, **as_on_a_terminal).stderr == ""


def test_plan_reads_the_shape_of_a_packed_weight_by_range(hub):
    tensors = {"weight_packed": LARGE.view(np.int32), "weight_scale": LARGE[0], "weight_shape": np.array([256, 2045])}
    write_tensors(hub.root / "main", tensors, compressed_config("pack-quantized", num_bits=4, strategy="channel"))
    assert planned(hub, "some/model") == {"weight": [256, 2045]}
    assert not downloaded(hub)


def test_plan_reads_a_torch_file_by_range(hub):
    torch = pytest.importorskip("torch")
    (hub.root / "main").mkdir(parents=True)
    torch.save({key: torch.tensor(LARGE) for key in "ab"}, hub.root / "main" / "pytorch_model.bin")
    assert planned(hub, "some/model").keys() == {"a", "b"}
    assert not downloaded(hub)


def test_a_passing_503_is_tried_again(hub, out):
    write_checkpoint(hub.root / "main", {"a": LARGE})
    hub.is_busy = True
    hub.run("convert", "some/model", out)
    assert len(hub.refused) >= 4  # the model, its files, a header and the weights
    hub.run("verify", out, "--source", hub.root / "main")


def test_a_pipeline_is_told_of_subfolder(hub):
    write_checkpoint(hub.root / "main" / "unet", {"a": LARGE})
    assert "'unet'; choose one with --subfolder" in hub.run("plan", "some/model", status=1).stderr


def test_half_of_a_model_is_not_taken_from_the_cache(hub, out, tmp_path, recipe_file):
    pytest.importorskip("huggingface_hub", minversion="2")
    (hub.root / "main").mkdir(parents=True)
    for part in ("encoder", "decoder"):
        save_file({part: LARGE}, hub.root / "main" / f"{part}.safetensors")
    hub.run("convert", "some/model", out, "--recipe", recipe_file('[[rule]]\nmatch = "decoder"\nskip = true\n'))
    assert "decoder.safetensors: cannot download" in hub.run("plan", "some/model", status=1, HF_HUB_OFFLINE="1").stderr
    (listings,) = tmp_path.glob("home/hub/*/trees")
    shutil.rmtree(listings)
    assert "whether the model has more files" in hub.run("plan", "some/model", status=1, HF_HUB_OFFLINE="1").stderr


def test_offline_the_form_of_the_model_that_was_downloaded_will_do(hub, tmp_path):
    torch = pytest.importorskip("torch")
    main = write_checkpoint(hub.root / "main", {"a": LARGE}, {})
    torch.save({"a": torch.tensor(LARGE)}, main / "pytorch_model.bin")
    planned(hub, "some/model")
    shutil.copy(main / "pytorch_model.bin", *tmp_path.glob("home/hub/*/snapshots/*"))
    assert planned(hub, "some/model", HF_HUB_OFFLINE="1").keys() == {"a"}


@pytest.mark.parametrize("config", [None, {}], ids=["a header", "a download"])
def test_an_error_does_not_print_a_signed_address(hub, config):
    write_checkpoint(hub.root / "main", {"a": LARGE}, config)
    hub.is_signing = True
    complaint = hub.run("plan", "some/model", status=1).stderr
    assert "403" in complaint
    assert SECRET not in complaint


@pytest.mark.parametrize(
    "text",
    [
        f"Max retries exceeded with url: /blob?X-Amz-Signature={SECRET} (timed out)",
        f"cannot reach http://me:{SECRET}@127.0.0.1/api",
        f"Illegal header value b'Bearer {SECRET}'",
        f"the token hf_{SECRET * 3} has expired",
    ],
)
def test_neither_errors_nor_the_librarys_log_hold_secrets(monkeypatch, caplog, text):
    def fail(*_, **__):
        logging.getLogger("huggingface_hub.file_download").warning("Trying again: %s", text)
        raise OSError(text)

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    with pytest.raises(tt.Error, match=text[:9]) as caught:
        Checkpoint("some/model")
    assert "Trying again" in caplog.text
    assert SECRET not in f"{caught.value} {caplog.text}"


def test_a_path_into_the_cache_tells_the_model_and_its_commit(tmp_path, model):
    commit = "1" * 40
    unet = write_checkpoint(tmp_path / "models--some--model" / "snapshots" / commit / "unet", {"a": LARGE})
    assert hub_model_of(Checkpoint(unet)) == model_at(unet / "model.safetensors") == ("some/model", commit, "unet")
    assert model_at(unet.parent) == ("some/model", commit, "")
    assert hub_model_of(Checkpoint(write_checkpoint(model, {"a": LARGE}))) is None
