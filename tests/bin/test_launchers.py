"""The scripts in bin/, in a copy of the checkout, with a fake uv that logs its calls."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FAKE_UV = r"""#!/bin/bash
[[ $1 == --version ]] && exit
echo "$* ${UV_DEFAULT_INDEX:-}" >>"$UV_LOG"
[[ $1 == "${FAILING_COMMAND:-}" ]] && exit 2
if [[ $1 == venv ]]; then
  venv=${@: -1}
  rm -rf "$venv" && sleep 0.1 && mkdir -p "$venv/bin"
  printf '#!/bin/bash\nprintf "%%s\\n" "$@"\n' >"$venv/bin/python"
  chmod +x "$venv/bin/python"
  ln -s python "$venv/bin/tfcap" && ln -s python "$venv/bin/pytest"
fi
exit 0
"""


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    root = tmp_path / "my checkout"
    for name in ("bin", "requirements"):
        shutil.copytree(ROOT / name, root / name)
    for name in ("setup.cfg", ".python-version"):
        shutil.copy(ROOT / name, root)
    write_script(tmp_path / "path/uv", FAKE_UV)
    monkeypatch.setenv("PATH", str(tmp_path / "path"), prepend=os.pathsep)
    monkeypatch.setenv("UV_LOG", str(tmp_path / "uv.log"))
    for name in ("TFCAP_EXTRA", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    return root


def run_script(*command, **environment):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def list_uv_commands():
    return [line.split()[0] for line in Path(os.environ["UV_LOG"]).read_text().splitlines()]


def test_concurrent_first_starts_install_once(checkout):
    command = [checkout / "bin/tfcap", "two words"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [process.communicate()[0] for process in processes] == ["two words\n"] * 4
    assert list_uv_commands() == ["venv", "pip"]
    assert "--python 3.14 " in Path(os.environ["UV_LOG"]).read_text()


@pytest.mark.parametrize("name", ["tfcap", "train", "test", "in-venv", "benchmark", "bundle"])
def test_launcher_works_through_a_symbolic_link(checkout, tmp_path, name):
    (tmp_path / "link").symlink_to(checkout / "bin" / name)
    assert run_script(tmp_path / "link", "python", "last").stdout.endswith("last\n")


def test_new_lock_file_updates_and_moved_checkout_reinstalls(checkout):
    run_script(checkout / "bin/tfcap")
    (checkout / "requirements/dev.txt").write_text("six==1.17.0\n")
    run_script(checkout / "bin/tfcap")
    assert list_uv_commands() == ["venv", "pip", "pip"]
    run_script(checkout.rename(checkout.with_name("moved")) / "bin/tfcap")
    assert list_uv_commands()[3:] == ["venv", "pip"]


@pytest.mark.parametrize(("command", "message"), [("venv", "Python 3.14"), ("pip", "dev.txt")])
def test_failed_installation_is_reported_and_retried(checkout, command, message):
    failed = run_script(checkout / "bin/tfcap", "run", FAILING_COMMAND=command)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert message in failed.stderr.splitlines()[-1]
    assert run_script(checkout / "bin/tfcap", "run").stdout == "run\n"


def test_quick_deselects_slow_tests_and_keeps_other_arguments(checkout):
    arguments = run_script(checkout / "bin/test", "-x", "--quick", "tests/text").stdout.splitlines()
    assert arguments[-4:] == ["-x", "-m", "not slow", "tests/text"]


def test_installed_uv_replaces_a_failing_shim_and_uses_the_index_of_pip(checkout, tmp_path):
    write_script(tmp_path / "path/uv", "#!/bin/sh\nexit 127\n")
    write_script(checkout / ".venv-uv/bin/uv", FAKE_UV)
    run_script(checkout / "bin/uv", "help", PIP_INDEX_URL="file:///mirror")
    assert Path(os.environ["UV_LOG"]).read_text() == "help file:///mirror\n"


def test_failure_to_install_uv_says_what_to_do(checkout, tmp_path):
    for name in ("uv", "python3"):
        write_script(tmp_path / "path" / name, "#!/bin/sh\nexit 127\n")
    failed = run_script(checkout / "bin/tfcap")
    assert failed.returncode == 1
    assert "Install uv yourself" in failed.stderr
    assert not list(checkout.glob(".venv-uv/staging*"))
