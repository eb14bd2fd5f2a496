import pytest

from yarpgpu import ConfigError, Property


def parse(text, env=None):
    config = Property()
    config.fromConfig(text, env or {})
    return config


def load(folder, files):
    """Write the files, and read the first."""
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    config = Property()
    assert config.fromConfigFile(folder / next(iter(files))) is True
    return config


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[g]\na 1\n[h]\nb 2\n[g]\nc 3\n[]\nd 4", "(g (a 1) (c 3)) (h (b 2)) (d 4)"),
        ("[//]\nw 1", "(// (w 1))"),
        ("[empty]\n[007]\n1 2 3", '(empty) ("007" (1 2 3))'),
        ('["left eye"]\nw 1', '("left eye" (w 1))'),
        ("[stage a]\n[stage b]\n[stage a]\nw 1", "(stage a b) (a (w 1)) (b)"),
        (
            "w 640 #480\nh 480//rows\nd cpu// ok\nr (1 2)# ok\nv # flag",
            "(w 640) (h 480) (d cpu) (r (1 2)) (v)",
        ),
        ("p a//b\nsep ;\nc #f00 #00ff00 # two", '(p a//b) (sep ";") (c "#f00" "#00ff00")'),
        ("palette (#ff0000\n #00ff00)", '(palette ("#ff0000" "#00ff00"))'),
        ("m (1 2 # first\n#100 200\n 3 4)", "(m (1 2 3 4))"),
        ('p a \\  \n b\\\n c\nq "x\\\ny"', "(p a b c) (q xy)"),
        ("a 1\nb $a\nc v${a}.$(a)\nd \"$a\"\ne '$a'\nf \\$a", '(a 1) (b 1) (c v1.1) (d "1") (e $a) (f $a)'),
        (
            "size 640 480\ncopy $size\n[g]\nr /opt\np $r/x",
            "(size 640 480) (copy 640 480) (g (r /opt) (p /opt/x))",
        ),
    ],
)
def test_texts(text, expected):
    assert parse(text) == Property(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a "x\nb "y\n', "line 1, column 3: the quotation"),
        ("dir progs\\\nw 1", "line 1, column 10"),
        ("tag #three", "column 5: .* a value or a comment"),
        ("fill solid #ff0000", "column 12: .* a value or a comment"),
        ("share //host/x", "column 7: .* a value or a comment"),
        ("w=640 h=480", "column 7: .* another setting"),
        ("\n\np a/${YARPGPU_UNSET}", r"line 3, column 5: \${YARPGPU_UNSET} is not set"),
        ('[import robot "a.ini"]', "ResourceFinder"),
        ("[include]\nw 1", "which file"),
        ("(a 1) b 2", "column 7: .* outside any setting"),
        ("a xx\n" + "a $a$a\n" * 60, "characters long"),
        ("a 1\n" + "a ($a)\n" * 200, "line 101, .*nested more than"),
    ],
    ids=lambda text: text[:20],
)
def test_refused_texts(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("640", 640),
        ("640 480", [640, 480]),
        ("(1 a)", [1, "a"]),
        ("", ""),
        (r"C:\new folder (2)\x", r"C:\new folder (2)\x"),
        ('a" # b\nw 1 $HOME', 'a" # b\nw 1 $HOME'),
    ],
)
def test_environment_text_stays_one_setting(monkeypatch, text, expected):
    monkeypatch.setenv("ROBOT_VALUE", text)
    assert parse('v $ROBOT_VALUE\nq "<$ROBOT_VALUE>"') == {"v": expected, "q": f"<{text}>"}


def test_variables_are_looked_up_in_yarps_order(monkeypatch):
    monkeypatch.setenv("first", "environment")
    text = "first file\nsecond file\nthird file\nfound $first $second $third"
    assert parse(text, {"first": "env", "second": "env"})["found"] == ["environment", "env", "file"]


def test_includes(tmp_path):
    files = {
        "main.ini": 'root /opt\n[left]\nw 1\nh 1\n[include "my parts/base.ini"]\nafter 1\n'
        '[include left cam.ini]\n[include camera right "cam.ini"]\n',
        "my parts/base.ini": "[include near.ini]\n[gpu]\ndevice cpu",
        "my parts/near.ini": "near $root",
        "cam.ini": "w 640\nlens $root/lens",
    }
    assert load(tmp_path, files) == Property(
        "(root /opt) (near /opt) (gpu (device cpu)) (after 1) (left (w 640) (h 1) (lens /opt/lens))"
        "(camera right) (right (w 640) (lens /opt/lens))"
    )


def test_folder(tmp_path):
    load(tmp_path, {"b.ini": "w 2", "a.ini": "w 1\n[g]\nk 1", "notes.txt": "("})
    config = Property()
    config.fromConfigFile(str(tmp_path))
    assert config == Property("(w 2) (g (k 1))")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_editors_save_them(tmp_path, newline, encoding):
    text = newline.join(["[gr\u00f6\u00dfe] ", "w\u00a0640 \\", " 480", "", "name = caf\u00e9"])
    expected = Property("(gr\u00f6\u00dfe (w 640 480) (name caf\u00e9))")
    assert load(tmp_path, {"a.ini": text.encode(encoding)}) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.ini": "[include b.ini]", "b.ini": "w 1\n[include g ./a.ini]"},
            "b.ini, line 2, .*includes itself",
        ),
        ({"a.ini": "[include b.ini]", "b.ini": "\nw (1"}, "b.ini, line 2, column 3"),
        ({f"{n}.ini": f"[include {n + 1}.ini]" for n in range(50)}, "over 32 deep"),
        ({f"{n}.ini": f"[include {n + 1}.ini]\n" * 2 * (n < 25) for n in range(26)}, "past 1000 files"),
        ({"a.ini": "w 1\nname caf\u00e9".encode("cp1252")}, "line 2, column 9: .*save the file as UTF-8"),
        ({"a.ini": "w 1".encode("utf-16")}, "save the file as UTF-8"),
        ({"a.ini": "w 1".encode("utf-16-le")}, "plain UTF-8"),
    ],
)
def test_refused_files(tmp_path, files, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, files)


def test_missing_file_and_empty_folder(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*none\.ini: No such file"):
        Property().fromConfigFile(tmp_path / "none.ini")
    with pytest.raises(ConfigError, match=r"has no \.ini file"):
        Property().fromConfigFile(tmp_path)
