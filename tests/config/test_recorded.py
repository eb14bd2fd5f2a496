"""Inputs recorded from YARP: README.md says what the two files hold."""

import json
import math
from pathlib import Path

import pytest

from yarpgpu import ConfigError, Property

CASES = json.loads(Path(__file__).with_name("cases.json").read_text("utf-8"))
QUIRKS = json.loads(Path(__file__).with_name("quirks.json").read_text("utf-8"))

MEANT = {
    ("string", "(path C:\\progs\\bw.cubin)"): {"path": ["C:\\progs\\bw.cubin"]},
    ("string", "(path C:\\temp\\new.cubin)"): {"path": ["C:\\temp\\new.cubin"]},
    ("string", "(w = 640)"): {"w": [640]},
    ("command", ("--name", "")): {"name": [""]},
    ("command", ("--prog", "C:\\Program Files\\bw.cubin")): {"prog": ["C:\\Program Files\\bw.cubin"]},
    ("string", "(device cuda)(w 640)(h 480)"): {"device": ["cuda"], "w": [640], "h": [480]},
    ("string", "(roi (1 2)(3 4))"): {"roi": [[1, 2], [3, 4]]},
    ("string", "(roi(1 2))"): {"roi": [[1, 2]]},
    ("string", "device=cuda w=640"): {"device": ["cuda"], "w": [640]},
    ("string", "(w=640)"): {"w": [640]},
    ("string", "((device cuda) (w 640))"): {"device": ["cuda"], "w": [640]},
    ("string", "()"): {},
    ("string", "(w 640) () (h 480)"): {"w": [640], "h": [480]},
    ("string", "(name 'left camera')"): {"name": ["left camera"]},
    ("string", '(text "a\\tb")'): {"text": ["a\tb"]},
    ("string", '(text "\\u00e9")'): {"text": ["\xe9"]},
    ("string", '(path "C:\\progs\\bw.cubin")'): {"path": ["C:\\progs\\bw.cubin"]},
    ("string", '(path "C:\\temp\\new.cubin")'): {"path": ["C:\\temp\\new.cubin"]},
    ("string", "(path C:\\progs\\) (w 1)"): {"path": ["C:\\progs\\"], "w": [1]},
    ("string", '(path "C:\\progs\\") (w 1)'): {"path": ["C:\\progs\\"], "w": [1]},
    ("string", "(n 08)"): {"n": [8]},
    ("string", "(n 09) (m 019)"): {"n": [9], "m": [19]},
    ("string", "(n -)"): {"n": ["-"]},
    ("string", "(n +)"): {"n": ["+"]},
    ("string", "(n 1-2)"): {"n": ["1-2"]},
    ("string", "(date 2024-01-15)"): {"date": ["2024-01-15"]},
    ("string", "(n 1+2)"): {"n": ["1+2"]},
    ("string", "(n 0x)"): {"n": ["0x"]},
    ("string", "(n 0x123456789)"): {"n": [4886718345]},
    ("string", "(x 1e)"): {"x": ["1e"]},
    ("string", "(x 1e2e3)"): {"x": ["1e2e3"]},
    ("string", "(x +inf)"): {"x": [{"float": "inf"}]},
    ("string", "(x -.)"): {"x": ["-."]},
    ("string", "(x -e)"): {"x": ["-e"]},
    ("string", "(true 1)"): {"true": [1]},
    ("string", "(1.5 x)"): {"1.5": ["x"]},
    ("string", "([get] 1)"): {"get": [1]},
    ("string", "(w\xa0640)"): {"w": [640]},
    ("string", "(name \u201cleft cam\u201d)"): {"name": ["left cam"]},
    ("string", "\ufeff(device cuda) (w 1)"): {"device": ["cuda"], "w": [1]},
    ("command", ("--w=640",)): {"w": [640]},
    ("command", ("--device=cuda", "--h", "480")): {"device": ["cuda"], "h": [480]},
    ("command", ("--",)): {},
    ("command", ("--n", "08")): {"n": [8]},
    ("command", ("--date", "2024-01-15")): {"date": ["2024-01-15"]},
    ("command", ("--x", "-")): {"x": ["-"]},
    ("command", ("(device cuda) (w 640)",)): {"device": ["cuda"], "w": [640]},
    ("command", ("--roi", "(1 2) (3 4)")): {"roi": [[1, 2], [3, 4]]},
    ("command", ("--5", "x")): {"5": ["x"]},
    ("config", "w=640\nh=480\n"): {"w": [640], "h": [480]},
    ("config", "[gpu]\nw=640\n"): {"gpu": [["w", 640]]},
    ("config", "w =640\nh= 480\n"): {"w": [640], "h": [480]},
    ("config", "w: 640\n"): {"w": [640]},
    ("config", "; comment\nw 640\n"): {"w": [640]},
    ("config", "w 640 ; pixels\n"): {"w": [640]},
    ("config", "url http://host/path\n"): {"url": ["http://host/path"]},
    ("config", "# smile :)\nw 640\nh 480\n"): {"w": [640], "h": [480]},
    ("config", '# 5" screen\nw 640\n'): {"w": [640]},
    ("config", "  [gpu]\nw 640\n"): {"gpu": [["w", 640]]},
    ("config", "[ gpu ]\nw 640\n"): {"gpu": [["w", 640]]},
    ("config", "[gpu] w 640\nh 1\n"): {"gpu": [["w", 640], ["h", 1]]},
    ("config", "(device cuda) (w 640)\n"): {"device": ["cuda"], "w": [640]},
    ("config", 'price "5$ each"\n'): {"price": ["5$ each"]},
    ("config", "path C:\\progs\\bw.cubin\n"): {"path": ["C:\\progs\\bw.cubin"]},
    ("config", 'path "C:\\temp\\new"\n'): {"path": ["C:\\temp\\new"]},
    ("config", "dir C:\\progs\\\nw 1\n"): {"dir": ["C:\\progs\\"], "w": [1]},
    ("config", "\ufeffdevice cuda\nw 1\n"): {"device": ["cuda"], "w": [1]},
    ("config", "w 640\rh 480\r"): {"w": [640], "h": [480]},
    ("config", "m (1\n2\n3)\n"): {"m": [[1, 2, 3]]},
    ("config", "m (1 # one\n 2)\nw 3\n"): {"m": [[1, 2]], "w": [3]},
    ("config", "colour #ff0000\n"): {"colour": ["#ff0000"]},
}

# Line, column and the gist of the message.
REFUSED = {
    ("string", "(device cuda"): (1, 1, "never closed"),
    ("string", "(device cuda) (w 640"): (1, 15, "never closed"),
    ("string", "(device cuda)) (w 640)"): (1, 14, "closes nothing"),
    ("string", "device cuda) (w 640)"): (1, 1, "outside any setting"),
    ("string", "(device cuda (w 640) (h 480)"): (1, 1, "never closed"),
    ("string", '(name "left) (w 640)'): (1, 7, "never closed"),
    ("string", '(w 640) (name left") (h 480)'): (1, 19, "runs into"),
    ("string", "(data {1 2) (w 3)"): (1, 7, "never closed"),
    ("string", "(data 1 2}) (w 3)"): (1, 10, "closes nothing"),
    ("string", "(type [rgb) (w 3)"): (1, 7, "never closed"),
    ("string", "device cuda"): (1, 1, "outside any setting"),
    ("string", "device cuda w 640"): (1, 1, "outside any setting"),
    ("string", "--device cuda --w 640"): (1, 1, "outside any setting"),
    ("string", "(w 640) stray (h 480)"): (1, 9, "outside any setting"),
    ("string", "(w 640) // comment (h 480)"): (1, 9, "outside any setting"),
    ("string", "(w 640) # comment (h 480)"): (1, 9, "outside any setting"),
    ("string", '(name "a""b")'): (1, 10, "runs into"),
    ("string", '(name "a"b)'): (1, 10, "runs into"),
    ("string", '(name a"b c"d)'): (1, 8, "runs into"),
    ("string", "(n 99999999999999999999)"): (1, 4, "64-bit"),
    ("string", "(x 1e999)"): (1, 4, "64-bit"),
    ("string", "(type [rgb_float])"): (1, 7, "not a vocab"),
    ("string", "(type [])"): (1, 7, "not a vocab"),
    ("string", "(size [640, 480])"): (1, 7, "not a vocab"),
    ("string", "(size [1 2 3])"): (1, 7, "not a vocab"),
    ("string", "(data {256 -1})"): (1, 8, "not a byte"),
    ("string", "(data {a b})"): (1, 8, "not a byte"),
    ("string", "(data {0x10 1.5})"): (1, 13, "not a byte"),
    ("string", '(cfg {"w": 640})'): (1, 7, "not a byte"),
    ("command", ("-w", "640")): (1, 1, "no option"),
    ("command", ("--h", "480", "-w", "640")): (1, 1, "one dash"),
    ("command", ("stray", "--w", "640")): (1, 1, "no option"),
    ("command", ("device", "cuda")): (1, 1, "no option"),
    ("command", ("--w", "1", "--", "x")): (1, 1, "not an option"),
    ("command", ("--roi", "(1", "2)")): (1, 1, "never closed"),
    ("command", ("--roi", "(1 2")): (1, 1, "never closed"),
    ("command", ("--name", '"left')): (1, 1, "never closed"),
    ("command", ("--w 640",)): (1, 1, "not an option"),
    ("config", "roi (1 2\nw 640\n"): (1, 5, "never closed"),
    ("config", 'name "left\nw 640\n'): (1, 6, "never closed"),
    ("config", "w 640)\nh 480\n"): (1, 6, "closes nothing"),
    ("config", "[gpu\nw 640\n"): (1, 1, "never closed"),
    ("config", "[a b c]\nw 1\n"): (1, 1, "too many words"),
    ("config", "w $YARPGPU_SURELY_UNSET\nh 1\n"): (1, 3, "not set"),
    ("config", "gpu 1\n[gpu]\nw 2\n"): (2, 1, "already a setting"),
    ("config", '[include "no_such_file.ini"]\nw 1\n'): (1, 1, "cannot read"),
}


def parse(kind, text):
    config = Property()
    if kind == "command":
        config.fromCommand(["program", *text])
    elif kind == "config":
        config.fromConfig(text)
    else:
        config.fromString(text)
    return config


def recorded_form(value):
    if value.isList():
        return [recorded_form(value.asList().get(i)) for i in range(value.asList().size())]
    if value.isBool():
        return {"bool": value.asBool()}
    if value.isVocab32():
        return {"vocab": value.asString()}
    if value.isBlob():
        return {"blob": list(value.asBlob())}
    if value.isFloat64():
        number = value.asFloat64()
        return number if math.isfinite(number) else {"float": str(number)}
    if value.isString():
        return value.asString()
    return value.asInt32() if value.isInt32() else value.asInt64()


def check(config, expected):
    for copy in (config, Property(config.toString())):
        found = {key: [recorded_form(value) for value in copy.findGroup(key).tail()] for key in copy}
        # As JSON, since Python holds 3 and 3.0 equal.
        assert json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("case", CASES, ids=lambda case: ascii(case["input"]))
def test_parses_as_yarp_does(case):
    check(parse(case["kind"], case["input"]), case["expected"])


@pytest.mark.parametrize(("kind", "text"), MEANT, ids=ascii)
def test_quirk_gives_what_was_meant(kind, text):
    check(parse(kind, text), MEANT[kind, text])


@pytest.mark.parametrize(("kind", "text"), REFUSED, ids=ascii)
def test_quirk_is_refused_with_its_place(kind, text):
    line, column, gist = REFUSED[kind, text]
    with pytest.raises(ConfigError, match=f"line {line}, column {column}: .*{gist}") as caught:
        parse(kind, text)
    assert (caught.value.line, caught.value.column) == (line, column)


def test_every_quirk_has_an_answer():
    inputs = {(q["kind"], tuple(q["input"]) if q["kind"] == "command" else q["input"]) for q in QUIRKS}
    assert inputs == MEANT.keys() | REFUSED.keys()
