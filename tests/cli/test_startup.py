import json
import subprocess
import sys

from crossface.cli.main import main

SCRIPT = "import sys; from crossface.cli.main import main; main(); print(*sys.modules)"
SLOW_IMPORTS = {"scipy", "sklearn", "av", "faiss", "lightning", "hydra", "matplotlib"}


def test_verification_skips_the_slow_imports(trained, faces, capsys):
    files = [str(faces / "test0000" / f"{spectrum}000.png") for spectrum in ("visible", "thermal")]
    arguments = ["verify", "--weights", str(trained), "--cropped", "--json", "--device", "cpu", *files]
    main(arguments)
    expected = json.loads(capsys.readouterr().out.splitlines()[-1])
    output = subprocess.run([sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, check=True)
    result, modules = output.stdout.splitlines()
    assert json.loads(result) == expected and "nanobind" not in output.stderr
    assert not SLOW_IMPORTS & set(modules.split())
