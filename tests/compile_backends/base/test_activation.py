import subprocess
import venv

from compile_backends.base.command import activation


def test_a_virtual_environment_gets_what_its_activate_script_sets(tmp_path):
    venv.create(tmp_path / "my env", symlinks=True)
    script = 'PATH=/usr/bin:/bin; . "$0/bin/activate"; echo "$PATH"; echo "$VIRTUAL_ENV"'
    path, root = subprocess.check_output(["sh", "-c", script, tmp_path / "my env"], text=True).splitlines()
    found = activation(str(tmp_path / "my env/bin/python"), {"PATH": "/usr/bin:/bin"})
    assert found == {"PATH": path, "VIRTUAL_ENV": root}


def test_a_plain_folder_keeps_its_place_on_the_path(tmp_path):
    (tmp_path / "python3").touch(mode=0o755)
    assert activation("python3", {"PATH": f"/cuda/bin:{tmp_path}"}) == {}
    assert activation(str(tmp_path / "python3"), {"PATH": "/cuda/bin"}) == {"PATH": f"{tmp_path}:/cuda/bin"}
