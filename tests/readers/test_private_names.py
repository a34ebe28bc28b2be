import json

import pytest

SECRET = "s3cr3tv4lue"


def hyperfine(*commands, **more):
    return {"results": [{"command": each, "times": [1], **more} for each in commands]}


@pytest.mark.parametrize(
    "command",
    [
        "curl https://me:{}@host.example/m",
        "curl https://host.example/m?sig={}",
        "curl -H 'Authorization: Bearer {}' host.example",
        "curl -H 'X-Api-Key: {}' host.example",
        "curl -u me:{} host.example",
        "scp me:{}@host.example:a .",
        "GITHUB_TOKEN={} ./fetch",
        "PGPASSWORD='a {}' psql",
        "./fetch token={}",
        "./fetch --api-key {}",
        "./fetch --key={}",
        "mysql -uroot -p{}",
        "./fetch ghp_{}0123456789",
        "./fetch {}0123456789abcdef",
    ],
)
def test_a_secret_in_a_command_line_is_in_no_name_and_renewing_it_keeps_the_name(read, command):
    (name,) = read(hyperfine(command.format(SECRET)))
    assert SECRET not in name
    assert "host" not in name
    assert list(read(hyperfine(command.format("an0ther0ne99")))) == [name]


def test_a_token_of_the_environment_is_known_in_any_place(read, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", SECRET)
    for command in (f"./fetch {SECRET}", f"{SECRET} now", f"{SECRET}/run now"):
        (name,) = read(hyperfine(command))
        assert SECRET not in name


def test_commands_with_hidden_names_stay_apart(read):
    found = read(hyperfine(*(f"curl https://me:{SECRET}@h/{path}" for path in ("a", "b", "b"))))
    assert [name.partition("#")[0] for name in found] == ["curl"] * 3


def test_no_other_part_of_a_report_is_stored_with_a_secret(from_file, from_command):
    url = f"https://me:{SECRET}@host.example/m"
    scan = [{"command": "get", "times": [1], "parameters": {"url": url + n}} for n in "ab"]
    rows = [
        {"name": f"BM_get/{url}", "real_time": 1},
        {"name": "BM_failed", "error_occurred": True, "error_message": url},
        {"name": "BM_skipped", "skipped": True, "skip_message": url},
    ]
    tests = [{"fullname": f"t.py::test_get[{url}]", "stats": {"median": 1}}]
    lines = [
        json.dumps({"metric": url, "value": 1}),
        json.dumps({"metric": "a", "value": 1, "unit": url}),
        f'{{"metric": {url}}}',
        f"b 1,5 # {url}",
        url,
    ]
    for each in ({"results": scan}, {"benchmarks": rows}, {"benchmarks": tests}, "\n".join(lines)):
        assert SECRET not in from_file(each).to_json().decode()
        assert SECRET not in repr(from_command(each))


@pytest.mark.parametrize(
    "name",
    [
        "OMP_NUM_THREADS=4 ./app --max-tokens 128 --token 5",
        "opt --pass inline --sort-key name in.ll",
        "ffmpeg -i a.mp4 -c:v libx264 -pass 1 -f null -",
        "npx tool@1.2.3 build",
        "TOKEN=$TOKEN ./fetch",
        "cargo run --release -- lexer::token::next",
    ],
)
def test_an_ordinary_command_line_is_its_name(from_file, name):
    assert list(from_file(hyperfine(name)).metrics) == [name.replace("-", "_")]


@pytest.mark.parametrize(
    "name", ["BM_Conv2DFloatNHWC3x3Stride2Padding1/key:8", "tests/test_token.py::test_a[key=int32]"]
)
def test_an_ordinary_benchmark_keeps_its_name(from_file, name):
    assert list(from_file({"benchmarks": [{"name": name, "real_time": 1}]}).metrics) == [name]
