from tests.compile_backends.cases import Case


def case(folder, model, monkeypatch):
    (folder / "build.sh").write_text('echo "{\\"throughput\\": $1, \\"peak_bytes\\": 1000}" > "$2/result"')
    compile_command = ["sh", "build.sh", "{tile}", "{artifact}"]
    backend = {"name": "command", "compile": compile_command, "run": ["cat", "{artifact}/result"]}
    return Case(
        {"backend": backend, "space": {"tile": [4, 8]}},
        other_build={"tile": 8},
        bench=("run.sh",),
        scored=False,
        portable=False,
        without_toolchain={"compile": ["absent-compiler", "{tile}", "{artifact}"]},
    )
